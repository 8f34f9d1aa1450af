-- Returns for each live worker: its id, name, lease, queues, kinds and details; when it joined and
-- when its lease was renewed; its phase; how many jobs it holds; whether it has been asked to stop.
local leases, rows = redis.call('ZRANGE', base .. 'leases', 0, -1, 'WITHSCORES'), {}
for i = 1, #leases, 2 do
  local worker = leases[i]
  local name, lease, queues, kinds, details, joined, phase, stop = unpack(redis.call('HMGET',
    base .. 'worker:' .. worker, 'name', 'lease', 'queues', 'kinds', 'details', 'joined', 'phase', 'stop'))
  if not name then return redis.error_reply('DAMAGED the record of worker ' .. worker .. ' is missing') end
  rows[#rows + 1] = {
    worker, name, lease, queues, kinds, details, joined, leases[i + 1] - lease, phase,
    redis.call('HLEN', base .. 'held:' .. worker), stop and 1 or 0,
  }
end
return rows
