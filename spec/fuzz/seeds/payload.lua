local pack = require("spec.fuzz.bytes").pack

return {
  "",
  [[{"name": "moon", "list": [1, -2, 0.1, -0.0, 1e300, 5e-324, true, null, [], {}], "wide": 9223372036854775807}]],
  [=[["é\u0000\n\u009b\ud83c\udf19", {"$base64": "/w=="}, {"$base64": "no"}, {"$base64": "", "a": 1}]]=],
  [=[[{"$number": "NaN"}, {"$number:1": 1, "1": 2, "$boolean:true": 3}, {"$base64:JG51bWJlcg==": "NaN"}]]=],
  [[{"\u0000": 18446744073709551615, "$base64:/w==": -0, "$number:-Infinity": 1E+2}]],
  ("["):rep(32) .. "1" .. ("]"):rep(32),
  ('{"a":'):rep(33) .. "1" .. ("}"):rep(33),
  pack({ name = "moon", list = { 1, -2, 0.5, true, "\xff" }, [7] = false, [0.5] = {}, [true] = 2 ^ 53 + 2 }),
  "\x82\x02\xc0\x01\x90",
  "\x93\xcf" .. ("\xff"):rep(8) .. "\xca\x7f\xc0\0\0\xc4\x01a",
  "\x81\xcf" .. ("\x7f"):rep(8) .. "\x01",
  ("\x91"):rep(32) .. "\xc7\x02\x01\x91\x01",
  "\xdd\0\0\0\x01\xdf\0\0\0\x01\xdb\0\0\0\x01a\xc6\0\0\0\0",
}
