-- Reads the code blocks of the manual's pages, and runs their commands against the build.
local process = require("spec.support.process")
local support = require("spec.support")

local manual = {}

-- Returns the page's blocks, each with its `language` and `text`. If a block's first line is a comment that names a
-- file, the block has that name as `file`. If the name is followed by ", continued", the block has `continues` too.
function manual.code_blocks(path)
  local blocks = {}
  for language, text in process.read(path):gmatch("\n```(%w+)\n(.-\n)```") do
    local continued = text:match("^[-#/* ]+([%w_/]+%.%a+), continued\n")
    local file = continued or text:match("^[-#/* ]+([%w_/]+%.%a+)[ */]*\n")
    blocks[#blocks + 1] = { language = language, text = text, file = file, continues = continued ~= nil }
  end
  return blocks
end

-- Returns the commands of a console block, each with its `text` and the `output` that the page shows below it.
function manual.commands(block)
  local commands = {}
  for session in (block.language == "console" and block.text or ""):gsub("%f[^\n]%$ ", "\0"):gmatch("[^%z]+") do
    local text, output = session:match("^%$? ?([^\n]+)\n(.*)")
    commands[#commands + 1] = { text = text, output = output }
  end
  return commands
end

-- A sanitized build needs its own interpreter, and programs that are compiled against it need its flags.
local function adapt(command)
  local runner = process.interpreter .. " " .. process.root .. "/spec/support/busted.lua"
  local compiler = "cc -Wall -Wextra -Werror " .. (os.getenv("SANITIZE") or "")
  command = command:gsub("^luajit", process.interpreter):gsub("^cc", compiler)
  return support.sanitized and command:gsub("^busted %-%-lua=luajit", runner) or command
end

-- Lets the shell find the command, and pkg-config the library, in the build folder.
local function environment(variables)
  local description = ("Name: moonq\nDescription:\nVersion: 1\nRequires: luajit\nCflags: -I%s\nLibs: %s\n"):format(
    process.root .. "/runtime/include",
    ("-L%s -Wl,-rpath,%s -lmoonq"):format(process.build, process.build)
  )
  local usual = {
    PATH = process.build .. ":" .. os.getenv("PATH"),
    PKG_CONFIG_PATH = process.folder({ ["moonq.pc"] = description }),
  }
  return require("pl.tablex").update(usual, variables or {})
end

-- Starts a page's command in a shell, and returns the child process. With `merge_errors`, the child's `out` also gets
-- its standard error, as a terminal would.
function manual.start(command, folder, variables, merge_errors)
  local script = (merge_errors and "exec 2>&1\n" or "") .. adapt(command)
  return process.start({ "sh", "-c", script }, { folder = folder, env = environment(variables) })
end

return manual
