-- ARGV: limit, and perhaps the time before which a lease has expired. Returns orphans by worker.
local WORKER_LIMIT = 1000

if ARGV[2] then
  local before = '(' .. ARGV[2]
  local expired = redis.call('ZRANGE', base .. 'leases', '-inf', before, 'BYSCORE', 'LIMIT', 0, WORKER_LIMIT)
  for _, worker in ipairs(expired) do mark_gone(worker) end
end

local limit, found = tonumber(ARGV[1]) --[[@as number]], {}
for _, worker in ipairs(redis.call('SRANDMEMBER', base .. 'gone', WORKER_LIMIT)) do
  limit = limit - gather_orphans(worker, limit, found)
end
return found
