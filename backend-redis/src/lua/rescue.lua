-- ARGV: limit; and perhaps the time before which a lease has expired, and the longest lease to judge.
-- Returns orphans by worker.
local WORKER_LIMIT, PAGE = 1000, 10

-- Makes renewals that lie in the future, since the clock has been set back, count as made now. Their
-- leases end last, so this reads from that end until a page has none.
local function bring_leases_back()
  for _ = 1, WORKER_LIMIT / PAGE do
    local last, renewed = call('ZRANGE', 'leases', 0, PAGE - 1, 'REV', 'WITHSCORES'), {}
    for i = 1, #last, 2 do
      local ends = now + lease_of(last[i])
      if tonumber(last[i + 1]) > ends then renewed[#renewed + 1], renewed[#renewed + 2] = ends, last[i] end
    end
    if #renewed == 0 then return end
    apply('ZADD', 'leases', renewed)
  end
end

return atomically(function()
  bring_leases_back()
  if ARGV[2] then
    for _, worker in ipairs(call('ZRANGE', 'leases', '-inf', '(' .. ARGV[2], 'BYSCORE', 'LIMIT', 0, WORKER_LIMIT)) do
      if lease_of(worker) <= tonumber(ARGV[3]) then mark_gone(worker) end
    end
  end

  local limit, found = ARGV[1] + 0, {}
  for _, worker in ipairs(call('SRANDMEMBER', 'gone', WORKER_LIMIT)) do
    limit = limit - gather_orphans(worker, limit, found)
  end
  send_dirty_jobs()
  return found
end)
