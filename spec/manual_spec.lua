-- Checks the links between the Markdown files of the source tree.
local dir = require("pl.dir")
local path = require("pl.path")
local process = require("spec.support.process")

-- Hidden folders, build output and downloaded packages are not part of the source.
local function is_source(folder)
  local name = path.basename(folder)
  return not (name:find("^%.") or name == "build" or name == "node_modules" or folder == process.build)
end

local function find_pages(folder, pages)
  for _, page in ipairs(dir.getfiles(folder, "*.md")) do
    pages[#pages + 1] = page
  end
  for _, child in ipairs(dir.getdirectories(folder)) do
    if is_source(child) and not path.islink(child) then
      find_pages(child, pages)
    end
  end
  return pages
end

local function read_without_code_blocks(page)
  return (("\n" .. process.read(page)):gsub("\n```.-\n```", ""))
end

-- Returns the set of anchors that GitHub makes from a page's headings. A repeated heading gets a number.
local function anchors_of(page)
  local anchors, counts = {}, {}
  for heading in read_without_code_blocks(page):gmatch("\n#+ ([^\n]+)") do
    local anchor = heading:gsub("%]%b()", ""):lower():gsub("[^%w\128-\255 _-]", ""):gsub(" ", "-")
    local count = counts[anchor] or 0
    anchors[count == 0 and anchor or anchor .. "-" .. count] = true
    counts[anchor] = count + 1
  end
  return anchors
end

-- Returns the page's relative links, each with its `text`, the `file` that it leads to, and its `anchor` if it has one.
local function links_of(page)
  local links = {}
  for text in read_without_code_blocks(page):gsub("`[^`\n]*`", ""):gmatch("%]%(([^)%s]+)%)") do
    if not text:find("^%a+:") then
      local name = text:match("^[^#]*")
      local file = name == "" and page or path.normpath(path.join(path.dirname(page), name))
      links[#links + 1] = { text = text, file = file, anchor = text:match("#(.*)") }
    end
  end
  return links
end

local function broken_links(pages)
  local broken = {}
  for _, page in ipairs(pages) do
    for _, link in ipairs(links_of(page)) do
      local file = link.anchor and path.isdir(link.file) and link.file .. "/README.md" or link.file
      if not path.exists(file) or (link.anchor and not anchors_of(file)[link.anchor]) then
        broken[#broken + 1] = path.relpath(page, process.root) .. ": " .. link.text
      end
    end
  end
  return broken
end

describe("the manual", function()
  after_each(process.clean_up)

  it("has no link to a missing file or heading", function()
    local pages = find_pages(process.root, {})
    assert.is_true(#pages > 1)
    assert.equal("", table.concat(broken_links(pages), "\n"))
  end)

  it("lists every page in its table of contents", function()
    local contents = process.root .. "/docs/README.md"
    local listed = { [contents] = true }
    for _, link in ipairs(links_of(contents)) do
      listed[link.file] = true
    end
    for _, page in ipairs(find_pages(process.root .. "/docs", {})) do
      assert(listed[page], page .. " is not in docs/README.md")
    end
  end)

  it("names only files and folders that exist in its map of the source", function()
    local count = 0
    for name in process.read("docs/architecture.md"):gmatch("`([%l_]+/[%w_./]+)`") do
      local is_from_root = name:find("^lua/") or name:find("^spec/")
      assert(path.exists(path.join(process.root, is_from_root and "" or "runtime", name)), name .. " does not exist")
      count = count + 1
    end
    assert.is_true(count > 0)
  end)

  it("is checked in a way that finds broken links", function()
    local folder = process.folder({
      ["a.md"] = "[good](b.md#the-ctxhttp-call) [no file](c.md) [only in code](b.md#comment)",
      ["b.md"] = "# The `ctx:http` call\n```sh\n# comment\n```\n",
    })
    local broken = table.concat(broken_links(find_pages(folder, {})), "\n")
    assert.matches("^%S*a%.md: c%.md\n%S*a%.md: b%.md#comment$", broken)
  end)
end)
