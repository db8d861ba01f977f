// JSON whose integers keep all their digits, and whose size cannot freeze the page.

// An integer too long for a JavaScript number is kept as a string that begins with this. It is half of a surrogate
// pair, so no string in UTF-8 has it.
const INTEGER_MARK = "\udfff";

const LONG_INTEGER = /[:,[]-?\d{16,}(?=[,\]}])/;
const TOKENS = new RegExp(`\\\\.|"|${LONG_INTEGER.source}`, "g");

function markLongIntegers(text) {
  let isInString = false;
  return text.replace(TOKENS, (found) => {
    if (found === '"') {
      isInString = !isInString;
      return found;
    }
    return isInString ? found : `${found[0]}"${INTEGER_MARK}${found.slice(1)}"`;
  });
}

// `text` is the server's, which has no spaces between its tokens.
export function parseJson(text) {
  return JSON.parse(LONG_INTEGER.test(text) ? markLongIntegers(text) : text);
}

function write(output, text) {
  output.text += text;
}

function isFull(output) {
  return output.text.length > output.limit;
}

function writeMembers(output, value, margin) {
  const isArray = Array.isArray(value);
  const inner = margin && `${margin}  `;
  let count = 0;
  write(output, isArray ? "[" : "{");
  for (const key of isArray ? value.keys() : Object.keys(value)) {
    if (isFull(output)) {
      return;
    }
    write(output, count > 0 ? `,${inner || " "}` : inner);
    write(output, isArray ? "" : `${JSON.stringify(key)}: `);
    writeValue(output, value[key], inner);
    count += 1;
  }
  write(output, count > 0 ? margin : "");
  write(output, isArray ? "]" : "}");
}

function writeValue(output, value, margin) {
  if (value !== null && typeof value === "object") {
    writeMembers(output, value, margin);
  } else if (typeof value !== "string") {
    write(output, JSON.stringify(value));
  } else if (value.startsWith(INTEGER_MARK)) {
    write(output, value.slice(INTEGER_MARK.length));
  } else {
    write(output, JSON.stringify(value.slice(0, output.limit)));
  }
}

// Both functions below stop soon after `limit` characters. A longer result is therefore incomplete.
export function jsonLines(value, limit = Infinity) {
  const output = { text: "", limit };
  writeValue(output, value, "\n");
  return output.text;
}

export function jsonLine(value, limit = Infinity) {
  const output = { text: "", limit };
  writeValue(output, value, "");
  return output.text;
}
