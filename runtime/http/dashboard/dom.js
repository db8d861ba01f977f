// Views describe their elements, and `render` changes only what differs, so focus, selection and scrolling survive.
// A string only ever becomes a text node or an attribute's value.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

const descriptions = new WeakMap();

// The attribute `key` tells an element from its siblings, and one such as `onclick` is a function.
// Children may be nested in arrays. Attributes and children that are false, null or undefined are left out.
export function element(tag, attributes = {}, ...children) {
  return { tag, attributes, children };
}

function isPresent(value) {
  return value !== false && value !== null && value !== undefined;
}

// An absent child still counts for its siblings' places, so that they keep their nodes when it comes or goes.
function identify(children) {
  const identified = new Map();
  children.flat(Infinity).forEach((child, place) => {
    if (isPresent(child)) {
      const hasKey = child.tag && isPresent(child.attributes.key);
      identified.set(hasKey ? `${child.tag} key ${child.attributes.key}` : `${child.tag} at ${place}`, child);
    }
  });
  return identified;
}

function createNode(parent, child) {
  if (!child.tag) {
    return document.createTextNode("");
  }
  const isDrawing = child.tag === "svg" || parent.namespaceURI === SVG_NAMESPACE;
  return isDrawing ? document.createElementNS(SVG_NAMESPACE, child.tag) : document.createElement(child.tag);
}

// Whether the selection starts or ends in the node. Changing its text would then move the selection.
function boundsSelection(node) {
  const selection = window.getSelection();
  return selection.type === "Range" && (selection.anchorNode === node || selection.focusNode === node);
}

function updateText(node, text) {
  if (node.data !== text && !(node.data && boundsSelection(node))) {
    node.data = text;
  }
}

function updateAttributes(node, before, after) {
  for (const name of Object.keys({ ...before, ...after })) {
    if (name === "key" || before[name] === after[name]) {
      continue;
    }
    if (name.startsWith("on")) {
      node[name] = after[name] || null;
    } else if (isPresent(after[name])) {
      node.setAttribute(name, after[name] === true ? "" : after[name]);
    } else {
      node.removeAttribute(name);
    }
  }
}

function updateNode(node, identity, child) {
  if (child.tag) {
    updateAttributes(node, descriptions.has(node) ? descriptions.get(node).attributes : {}, child.attributes);
    render(node, child.children);
  } else {
    updateText(node, String(child));
  }
  descriptions.set(node, { identity, attributes: child.attributes });
}

// Removes the nodes that are not wanted, and returns the others by their identity.
function prune(parent, wanted) {
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const { identity } = descriptions.get(node) || {};
    if (wanted.has(identity)) {
      kept.set(identity, node);
    } else {
      node.remove();
    }
  }
  return kept;
}

export function render(parent, children) {
  const wanted = identify([children]);
  const kept = prune(parent, wanted);
  let next = parent.firstChild;
  for (const [identity, child] of wanted) {
    const node = kept.get(identity) || createNode(parent, child);
    updateNode(node, identity, child);
    // A node that is moved loses the focus, so the others are moved around the focused node.
    if (node === next || node.contains(document.activeElement)) {
      next = node.nextSibling;
    } else {
      parent.insertBefore(node, next);
    }
  }
}
