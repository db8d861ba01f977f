-- Scripts for spec/fuzz/proxy.c. The numbers of fields are those of runtime/store/rocketmq/messaging.proto.
local counted = require("spec.fuzz.bytes").counted

local function varint(number)
  return number < 128 and string.char(number) or string.char(128 + number % 128) .. varint(math.floor(number / 128))
end

local function field(number, value)
  if type(value) == "number" then
    return varint(number * 8) .. varint(value)
  end
  return varint(number * 8 + 2) .. varint(#value) .. value
end

local function status(code, reason)
  return field(1, field(1, code) .. (reason and field(2, reason) or ""))
end

local function message(bytes)
  return "\0" .. counted(bytes)
end

local function trailers(text)
  return "\2" .. counted(text)
end

local function reply(bytes)
  return message(bytes) .. trailers("0")
end

local function route(broker)
  return status(20000) .. field(2, field(4, field(1, broker)) .. field(5, "\3"))
end

local OK = reply(status(20000))
local WELCOME = "\3\0"
local OPENED = reply(route("a")):rep(2)
local DELIVERY = message(field(2, field(3, field(3, "id") .. field(12, "receipt") .. field(16, 2)) .. field(4, "job")))
local NOTHING = reply(status(40401))
local CLAIMED = OPENED .. OK .. WELCOME .. DELIVERY .. OK .. NOTHING .. WELCOME .. NOTHING
local LIMIT = message(status(20000) .. field(2, field(3, field(1, 3))))

return {
  CLAIMED .. reply(status(20000) .. field(2, "next")) .. OK:rep(5),
  CLAIMED .. reply(status(40013)) .. reply(status(30000) .. field(2, field(3, field(1, 40013)))),
  OPENED .. reply(status(40012)) .. OK .. LIMIT .. WELCOME .. reply(status(40011)) .. DELIVERY:rep(9) .. OK,
  OPENED .. reply(status(41301)) .. WELCOME .. reply(status(50000, "subscription group does not exist")),
  OPENED .. trailers("8 it exceeds maximum size%21") .. trailers("16 who") .. "\4\1\7" .. reply(status(42900, "slow")),
  reply(route("a") .. route("b")) .. "\1\3\0\0\0" .. "\1" .. counted("\0" .. counted(route("a"))) .. trailers("0"),
  reply(status(50001, "topic[a] does not exist")),
  OPENED .. reply(status(50001, "timer message illegal")) .. reply(status(50001, "the message is illegal: length")),
  OPENED .. reply(status(40014, "the expected type is UNSPECIFIED")) .. WELCOME .. NOTHING,
  trailers("12"),
  "\5" .. counted("\0\0\8\7\0\0\0\0\0" .. ("\0"):rep(8)),
}
