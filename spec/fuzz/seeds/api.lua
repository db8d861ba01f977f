local ID = ("0"):rep(25)

local function request(line, body, headers)
  headers = (headers or "") .. (body and ("Content-Length: %d\r\n"):format(#body) or "")
  return ("%s HTTP/1.1\r\nAuthorization: Bearer sesame\r\n%s\r\n%s"):format(line, headers, body or "")
end

-- Its body ends with its chunks, so it can change length.
local function post(target, body, headers)
  local head = request("POST " .. target, nil, (headers or "") .. "Transfer-Encoding: chunked\r\n")
  return ("%s%x\r\n%s\r\n0\r\n\r\n"):format(head, #body, body)
end

local NEXT = "\xfe"
local ROOM = (" "):rep(20)

return {
  request("POST /v1/jobs", '{"task": "a", "payload": {"n": [1.5]}, "retry": {"count": 2}, "delay": "1s"}' .. ROOM),
  request("POST /v1/jobs?wait=1s", '{"task": "a", "unique": "u", "replace": true}', "Idempotency-Key: k\r\n"),
  request("POST /v1/jobs", '{"task": "a", "at": "2030-01-01T00:00:00Z", "key": "k"}', "Expect: 100-continue\r\n"),
  post("/v1/jobs", '[{"task": "a", "name": "x"}, {"task": "b", "after": ["x", "' .. ID .. '3"], "queue": "mail"}]'),
  request("GET /v1/jobs?queue=default&task=a&tag=t&state=ready&order=age&limit=1"),
  request("GET /v1/jobs?limit=2&order=state&cursor=0-1-1-0-0"),
  request("GET /v1/jobs?limit=1&state=ready&cursor=2-1-1-1-1"),
  request("GET /v1/jobs?order=age&cursor=7-1-1-0-0"),
  request("GET /v1/jobs/" .. ID .. "2") .. NEXT .. request("GET /v1/jobs/" .. ID .. "3/graph"),
  request("POST /v1/jobs/" .. ID .. "2/retry", "{}"),
  request("POST /v1/jobs/" .. ID .. "3/cancel") .. NEXT .. request("POST /v1/jobs/" .. ID .. "5/purge"),
  request("POST /v1/jobs/cancel?all=true") .. NEXT .. request("POST /v1/jobs/retry?state=failed"),
  request("POST /v1/jobs/purge?queue=mail"),
  request("POST /v1/queues/m%61il/pause") .. NEXT .. request("POST /v1/queues/mail/resume"),
  request("GET /v1/failures") .. NEXT .. request("POST /v1/failures/0123456789abcdef/retry"),
  request("GET /v1/stats?ages=true") .. NEXT .. request("GET /v1/info") .. NEXT .. request("GET /v1/activity"),
  request("GET /v1/schedules?next=3&from=2030-01-01T00:00:00%2B01:00"),
  request("GET /metrics") .. NEXT .. request("HEAD /v1/openapi.yaml") .. NEXT .. request("DELETE /v1/jobs"),
  request("GET /healthz", nil, "Host: jobs.test:80\r\nOrigin: https://jobs.test\r\nSec-Fetch-Site: same-origin\r\n"),
  "GET /icon.svg HTTP/1.0\r\nHost: [::1]:7070\r\nSec-Fetch-Site: cross-site\r\n\r\n",
  "POST /v1/jobs/purge?all=true HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n",
  request("POST /v1/jobs", nil, "Transfer-Encoding: chunked\r\n") .. 'c;a=b\r\n{"task":"a"}\r\n0\r\nA: b\r\n\r\n',
  request("GET http://localhost/v1/stats?ages=tru%65&#a", nil, "Cookie: a=b; c\r\nHost: localhost \r\n"),
  request("GET /v1/info") .. "POST /v1/jobs HTTP/1.1\r\nContent-Length: x\r\n\r\n",
  request("POST /v1/jobs", nil, "Content-Length: 99999999\r\n"),
}
