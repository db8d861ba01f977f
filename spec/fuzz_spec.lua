local inputs = require("spec.fuzz.inputs")
local process = require("spec.support.process")

describe("The fuzz target", function()
  after_each(process.clean_up)

  for target in assert(os.getenv("FUZZ_BUILT"), "run the specs with make test"):gmatch("%S+") do
    it(target .. " passes on its seeds and on the inputs that once failed", function()
      local env = { FUZZ_TARGET = target, FUZZ_INPUTS = process.folder(), SCRATCH = process.folder() }
      inputs.write(target, env.FUZZ_INPUTS)
      local replay = process.run({ process.build .. "/spec/tests", "replays_fuzz_inputs" }, { env = env })
      assert(replay.status == 0, replay.status .. ": " .. replay.err)
    end)
  end
end)
