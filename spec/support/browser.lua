-- Headless Chromium, driven by the DevTools protocol over a pair of pipes. It can reach nothing but 127.0.0.1.
local json = require("dkjson")
local process = require("spec.support.process")
local support = require("spec.support")
local unistd = require("posix.unistd")

local FLAGS = {
  "--headless",
  "--remote-debugging-pipe",
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
  "--no-proxy-server",
  "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
}

-- Chromium reads its commands from descriptor 3, and answers on 4.
local LAUNCHER = 'exec chromium "$@" 3<&0 4>&1 </dev/null >&2'

local KEY_CODES = { Tab = 9, Enter = 13, Escape = 27 }

-- What the expressions that are evaluated in a page may use.
local HELPERS = [[
  const all = (selector) => [...document.querySelectorAll(selector)];
  const find = (selector, text = "") =>
    all(selector).find((node) => node.checkVisibility() && node.textContent.includes(text));
]]

local AWAIT = [[
  new Promise((resolve, reject) => {
    const giveUpAt = performance.now() + %d;
    const check = () => {
      const value = (%s);
      if (value) {
        resolve(value instanceof Node || value);
      } else if (performance.now() > giveUpAt) {
        reject(new Error("it never came; the page reads: " + document.body.innerText.slice(0, 3000)));
      } else {
        setTimeout(check, 10);
      }
    };
    check();
  })]]

local MIDDLE = [[
  (() => {
    const node = %s;
    node.scrollIntoView({ block: "center" });
    const box = node.getClientRects()[0];
    return { x: box.x + box.width / 2, y: box.y + box.height / 2 };
  })()]]

local Browser = {}
Browser.__index = Browser

local Page = {}
Page.__index = Page

local function start()
  local folder = process.folder()
  local command = { "sh", "-c", LAUNCHER, "sh", "--user-data-dir=" .. folder .. "/profile", unpack(FLAGS) }
  command[#command + 1] = unistd.geteuid() == 0 and "--no-sandbox" or nil
  local child = process.start(command, { input = true, env = { HOME = folder, TMPDIR = folder } })
  return setmetatable({ child = child, give_back = process.set_aside(), last_id = 0, pages = {} }, Browser)
end

-- Reads one message. An event goes to its page.
function Browser:receive()
  local child = self.child
  while not child.out:find("\0", 1, true) do
    assert(child:read(support.timeout * 1000 + 5000), "Chromium does not answer: " .. child.err)
  end
  local stop = child.out:find("\0", 1, true)
  local message = json.decode(child.out:sub(1, stop - 1))
  child.out = child.out:sub(stop + 1)
  if message.method and self.pages[message.sessionId] then
    self.pages[message.sessionId]:note(message.method, message.params)
  end
  return message
end

function Browser:call(method, parameters, session)
  self.last_id = self.last_id + 1
  self.child:send(json.encode({ id = self.last_id, method = method, params = parameters, sessionId = session }) .. "\0")
  local message
  repeat
    message = self:receive()
  until message.id == self.last_id
  return message.result or error(method .. ": " .. json.encode(message.error))
end

-- Opens a tab. Its `errors` are those of its console, and its `requests` are such as "GET http://127.0.0.1:1/path".
function Browser:open(url)
  local target = self:call("Target.createTarget", { url = "about:blank" }).targetId
  local session = self:call("Target.attachToTarget", { targetId = target, flatten = true }).sessionId
  local page = setmetatable({ browser = self, target = target, session = session, errors = {}, requests = {} }, Page)
  self.pages[session] = page
  for _, domain in ipairs({ "Page", "Runtime", "Log", "Network" }) do
    page:call(domain .. ".enable")
  end
  page:resize(1280, 900)
  page:load("Page.navigate", { url = url })
  return page
end

function Browser:close_pages()
  for session, page in pairs(self.pages) do
    self:call("Target.closeTarget", { targetId = page.target })
    self.pages[session] = nil
  end
end

-- Chromium exits when its pipe closes.
function Browser:close()
  self.give_back()
  self.child:finish()
  process.clean_up()
end

function Page:call(method, parameters)
  return self.browser:call(method, parameters, self.session)
end

function Page:note(event, details)
  if event == "Page.loadEventFired" then
    self.is_loaded = true
  elseif event == "Network.requestWillBeSent" then
    table.insert(self.requests, details.request.method .. " " .. details.request.url)
  elseif event == "Runtime.exceptionThrown" or event == "Runtime.consoleAPICalled" then
    table.insert(self.errors, json.encode(details))
  elseif event == "Log.entryAdded" and (details.entry.level == "error" or details.entry.level == "warning") then
    table.insert(self.errors, details.entry.text)
  end
end

-- `method` is one that loads a new document.
function Page:load(method, parameters)
  self.is_loaded = false
  self:call(method, parameters)
  while not self.is_loaded do
    self.browser:receive()
  end
end

function Page:resize(width, height)
  local metrics = { width = width, height = height, deviceScaleFactor = 1, mobile = false }
  self:call("Emulation.setDeviceMetricsOverride", metrics)
end

-- Gives the value of a JavaScript expression, or of the promise that it makes.
function Page:evaluate(expression)
  local source = ("{ %s (%s) }"):format(HELPERS, expression)
  local answer = self:call("Runtime.evaluate", { expression = source, awaitPromise = true, returnByValue = true })
  if answer.exceptionDetails then
    error(("%s\nConsole: %s"):format(answer.exceptionDetails.exception.description, json.encode(self.errors)), 2)
  end
  return answer.result.value
end

-- Brings `errors` and `requests` up to date.
function Page:catch_up()
  self:evaluate("true")
end

-- Waits until the expression is true, as JavaScript sees it, and gives its value.
function Page:await(expression)
  return self:evaluate(AWAIT:format(support.timeout * 1000, expression))
end

local function finder(selector, text)
  return ("find(%s, %s)"):format(json.encode(selector), json.encode(text or ""))
end

-- Waits for a visible element that matches and holds the text, and gives all of its text.
function Page:see(selector, text)
  return self:await(("%s && [%s.textContent]"):format(finder(selector, text), finder(selector, text)))[1]
end

function Page:count(selector)
  return self:evaluate(("all(%s).length"):format(json.encode(selector)))
end

-- Changes what follows "#", and waits until the page has heard of it.
function Page:go(hash)
  self:evaluate(([[new Promise((resolve) => {
    addEventListener("hashchange", () => resolve(), { once: true });
    location.hash = %s;
  })]]):format(json.encode(hash)))
end

-- The page may move between the aim and the click. One that would hit something else is swallowed, and made again.
local GUARD = [[(() => {
  window.guard = { hasMissed: false, watch: new AbortController() };
  addEventListener("click", (event) => {
    guard.watch.abort();
    guard.hasMissed = !%s?.contains(event.target);
    if (guard.hasMissed) {
      event.preventDefault();
      event.stopImmediatePropagation();
    }
  }, { capture: true, signal: guard.watch.signal });
})()]]

function Page:click(selector, text)
  for _ = 1, 10 do
    local place = self:await(finder(selector, text) .. " && " .. MIDDLE:format(finder(selector, text)))
    self:evaluate(GUARD:format(finder(selector, text)))
    for _, kind in ipairs({ "mousePressed", "mouseReleased" }) do
      self:call("Input.dispatchMouseEvent", { type = kind, x = place.x, y = place.y, button = "left", clickCount = 1 })
    end
    if not self:evaluate("(window.guard?.watch.abort(), window.guard?.hasMissed)") then
      return
    end
  end
  error("something covers " .. selector)
end

function Page:press(key)
  local event = { type = "keyDown", key = key, windowsVirtualKeyCode = KEY_CODES[key] or key:upper():byte() }
  event.text = key == "Enter" and "\r" or not KEY_CODES[key] and key or nil
  self:call("Input.dispatchKeyEvent", event)
  event.type, event.text = "keyUp", nil
  self:call("Input.dispatchKeyEvent", event)
end

function Page:type(text)
  self:call("Input.insertText", { text = text })
end

-- Types in place of what a field holds.
function Page:fill(selector, text)
  self:click(selector)
  self:evaluate("document.activeElement.select()")
  self:type(text)
end

function Page:choose(selector, value)
  local options = json.encode(selector .. " option")
  self:await(("all(%s).some((option) => option.value === %s)"):format(options, json.encode(value)))
  self:evaluate(("%s.value = %s"):format(finder(selector), json.encode(value)))
end

return { start = start }
