-- Removes final jobs that have been stored as such, all but their members of `expiry`.

-- Removes what there is of a job besides its record and texts.
---@param job Job
local function forget(job)
  local id = job.id
  count(job.stage, job.queue, -1)
  if INDEXED[job.stage] then add(batch('ZREM', 'index'), job.stage .. id) end
  if job.key then add(batch('ZREM', 'index'), key_prefix(job.key) .. id) end
  if job.pending then add(batch('HDEL', 'parents'), id) end
  if job.awaited then
    -- If some have yet to be told, the task that tells them removes this.
    local dependants = base .. own('dependants', id)
    if redis.call('ZCOUNT', dependants, WAITS, WAITS) == 0 then redis.call('UNLINK', dependants) end
  end
  loaded[id] = false
end

---@param ids string[]
local function erase(ids)
  for _, name in ipairs({ 'jobs', 'args', 'checkpoints', 'outputs' }) do apply('HDEL', name, ids) end
  apply('ZREM', 'ids', ids)
end

