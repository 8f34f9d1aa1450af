-- Removes final jobs that have been stored as such, all but their members of `expiry`.

-- Removes what there is of a job besides its record and texts.
---@param job Job
local function forget(job)
  local id = job.id
  count(job.stage, job.queue, -1)
  if INDEXED[job.stage] then add(batch('ZREM', 'index'), job.stage .. id) end
  if job.key then add(batch('ZREM', 'index'), key_prefix(job.key) .. id) end
  if job.pending then add(batch('HDEL', 'parents'), id) end
  review_pins(job)
  if job.awaited then
    -- If some have yet to be told, the unblock that tells them removes this.
    local dependants = base .. own('dependants', id)
    if redis.call('ZCOUNT', dependants, WAITS, WAITS) == 0 then redis.call('UNLINK', dependants) end
  end
  loaded[id] = false
end

-- Takes erased ids out of those that listings walk, all at once since they share members.
---@param ids string[]
local function unenrol(ids)
  local erased, stems, old, new = {}, {}, {}, {}
  for _, id in ipairs(ids) do erased[id], stems[sub(id, 1, STEM)] = true, true end
  for stem in pairs(stems) do
    for _, member in ipairs(redis.call('ZRANGE', base .. 'ids', '[' .. stem, '[' .. stem .. AFTER_STEM, 'BYLEX')) do
      local kept = {}
      for _, id in ipairs(split_ids(member)) do
        if not erased[id] then kept[#kept + 1] = id end
      end
      if #kept * 16 < #member then
        old[#old + 1] = member
        if kept[1] then new[#new + 1], new[#new + 2] = '0', table.concat(kept) end
      end
    end
  end
  apply('ZREM', 'ids', old)
  apply('ZADD', 'ids', new)
end

---@param id string
---@param length string|false
local function remove_journal(id, length)
  if not length then return end
  local entries = tonumber(length) or 0
  remove_entries(id, 1, entries)
  add(batch('HDEL', 'journals'), id)
  looks = looks - entries
end

---@param ids string[]
local function erase(ids)
  for _, name in ipairs({ 'jobs', 'args', 'outputs' }) do apply('HDEL', name, ids) end
end

