-- ARGV: worker, limit. Returns its orphans.
local worker, held = ARGV[1], 'held:' .. ARGV[1]

-- For a worker that damage has taken off both lists. A check may have given its jobs to others since.
local function give_up_lost_jobs()
  local ids, lost = call('HKEYS', held), {}
  local others = places.workers_of(ids)
  preload(ids)
  for _, id in ipairs(ids) do
    local job = find(id)
    if others[id] or job and places.locate(job) ~= 'running' then lost[#lost + 1] = id end
  end
  apply('HDEL', held, lost)
end

return atomically(function()
  local found = {}
  if not call('ZSCORE', 'leases', worker) and not is_gone(worker) then give_up_lost_jobs() end
  mark_stopping(worker)
  mark_gone(worker)
  gather_orphans(worker, ARGV[2] + 0, found)
  send_dirty_jobs()
  return found
end)
