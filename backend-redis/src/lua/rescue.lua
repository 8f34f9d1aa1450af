-- ARGV: limit; and perhaps the time before which a lease has expired, the longest lease to judge, and
-- workers that are dead. Returns orphans by worker.
local WORKER_LIMIT, PAGE = 1000, 100

-- Makes renewals that lie in the future, since the clock has been set back, count as made now. Says
-- whether a page of `leases` had any. Page 0 has the leases that end last.
---@param page integer
---@return boolean
local function bring_page_back(page)
  local leases, renewed = call('ZRANGE', 'leases', page * PAGE, (page + 1) * PAGE - 1, 'REV', 'WITHSCORES'), {}
  for i = 1, #leases, 2 do
    local ends = now + lease_of(leases[i])
    if tonumber(leases[i + 1]) > ends then renewed[#renewed + 1], renewed[#renewed + 2] = ends, leases[i] end
  end
  apply('ZADD', 'leases', renewed)
  return #renewed > 0
end

-- Such leases mostly end last, but a short one can lie behind any number of longer ones. To read them
-- all would cost too much, so each rescue also reads one other page, which the microsecond picks.
local function bring_leases_back()
  for _ = 1, WORKER_LIMIT / PAGE do
    if not bring_page_back(0) then break end
  end
  local others = math.ceil(call('ZCARD', 'leases') / PAGE) - 1
  if others > 0 then bring_page_back(1 + micros % others) end
end

return atomically(function()
  bring_leases_back()
  if ARGV[2] then
    for _, worker in ipairs(call('ZRANGE', 'leases', '-inf', '(' .. ARGV[2], 'BYSCORE', 'LIMIT', 0, WORKER_LIMIT)) do
      if lease_of(worker) <= tonumber(ARGV[3]) then mark_gone(worker) end
    end
  end
  local dead = { unpack(ARGV, 4) }
  for n, is_live in ipairs(fetch('leases', dead, 'ZMSCORE')) do
    if is_live then mark_gone(dead[n]) end
  end

  local limit, found = ARGV[1] + 0, {}
  for _, worker in ipairs(call('SRANDMEMBER', 'gone', WORKER_LIMIT)) do
    limit = limit - gather_orphans(worker, limit, found)
  end
  send_dirty_jobs()
  return found
end)
