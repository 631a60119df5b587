-- A wrk script that sends prebuilt requests in a cycle, and appends each response status to "statuses".
-- The file "requests" holds them, separated by NUL bytes. {n} in a request is replaced with a counter.

local prefixes, suffixes, request_count, response_count, statuses = {}, {}, 0, 0, nil

function init()
  for text in io.open("requests"):read("*a"):gmatch("%Z+") do
    local from, to = text:find("{n}", 1, true)
    prefixes[#prefixes + 1] = from and text:sub(1, from - 1) or text
    suffixes[#prefixes] = from and text:sub(to + 1)
  end
  statuses = io.open("statuses", "a")
end

function request()
  local index = request_count % #prefixes + 1
  request_count = request_count + 1
  return suffixes[index] and prefixes[index] .. request_count .. suffixes[index] or prefixes[index]
end

function response(status)
  response_count = response_count + 1
  statuses:write(status, "\n")
  -- The file's size is read as a live count. This keeps it within 0.1%, with few system calls.
  if response_count % (1 + math.floor(response_count / 1000)) == 0 then statuses:flush() end
end

function done(summary, latency)
  local errors = summary.errors
  local error_count = errors.connect + errors.read + errors.write + errors.timeout
  print(error_count, latency:percentile(50), latency:percentile(99))
end
