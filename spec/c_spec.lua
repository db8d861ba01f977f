-- The C tests of the library's parts and of its public API.
describe("C", function()
  require("spec.support.c_tests").add("spec/c")
end)
