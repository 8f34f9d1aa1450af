-- Removes final jobs that have been stored as such, all but their members of `expiry`.
local function erase(jobs)
  local ids = {}
  for n, job in ipairs(jobs) do
    local id = job.id
    ids[n], loaded[id] = id, false
    count(job.stage, job.queue, -1)
    if INDEXED[job.stage] then add(batch('ZREM', 'index'), job.stage .. id) end
    if job.key then add(batch('ZREM', 'index'), key_prefix(job.key) .. id) end
    if job.pending then add(batch('HDEL', 'parents'), id) end
    if job.awaited then
      -- If some have yet to be told, the task that tells them removes this.
      local dependants = base .. own('dependants', id)
      if redis.call('ZCOUNT', dependants, WAITS, WAITS) == 0 then redis.call('UNLINK', dependants) end
    end
  end
  for _, name in ipairs({ 'jobs', 'args', 'checkpoints', 'outputs' }) do apply('HDEL', name, ids) end
  apply('ZREM', 'ids', ids)
end

