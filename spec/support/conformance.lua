-- Runs the C tests in spec/c, and checks the features of a store against the manual.
local assert = require("luassert")
local process = require("spec.support.process")

local conformance = { PROGRAM = process.build .. "/spec/tests", DELIVERY = {} }

local listing = process.run({ conformance.PROGRAM, "--list" })
assert(listing.status == 0 and listing.out ~= "", listing.err)
conformance.LISTING = listing.out

for name in listing.out:gmatch("delivery_test%.c (%S+)") do
  table.insert(conformance.DELIVERY, name)
end

function conformance.run(name, env)
  local test = process.run({ conformance.PROGRAM, name }, { env = env })
  assert(test.status == 0, test.status .. ": " .. test.err)
end

local function cells_of(row)
  local cells = {}
  for cell in row:gmatch("| ([^|]*) ") do
    cells[#cells + 1] = cell
  end
  return cells
end

-- The table must name every feature, and its column must say "no" for just those that the runtime lacks.
function conformance.assert_features_documented(heading, runtime)
  local page = process.read("docs/reference/stores.md")
  local column = assert(require("pl.tablex").find(cells_of(page:match("\n(| Feature [^\n]*)")), heading))
  local names = process.read("runtime/store/features.c"):match("FEATURE_NAMES%b[] = (%b{})")
  for name in names:gmatch('"([%a_]+)"') do
    local row = assert(page:match("\n(| `" .. name .. "` |[^\n]*)"), name)
    assert.equal(runtime:supports(name) == nil, cells_of(row)[column]:find("^no") ~= nil, name)
  end
end

return conformance
