-- Removes final jobs that have been stored as such, all but their members of `expiry`.

-- The ids that `forget` has taken out of `ids`. A child has a member of its own, so its stem need not be read.
---@type table<string, true>
local unenrolled = {}

-- Removes what there is of a job besides its record and texts.
---@param job Job
local function forget(job)
  local id = job.id
  if job.stored_stage then count(job.stage, job.queue, -1) end
  if INDEXED[job.stage] then add(batch('ZREM', 'index'), job.stage .. id) end
  if job.key then add(batch('ZREM', 'index'), key_prefix(job.key) .. id) end
  if job.tenant ~= '' then add(batch('ZREM', 'index'), tenants.prefix(job.tenant) .. id) end
  if job.pending or job.damage then discard('parents', id) end
  if job.mail then discard(own('mail', id)) end
  if job.parked then discard('marks', id) end
  if job.has_follow_up then discard('follow_ups', id) end
  if job.caller then
    add(batch('ZREM', 'ids'), id)
    unenrolled[id] = true
  end
  review_pins(job)
  if job.awaited then forget_dependants(id) end
  loaded[id] = false
end

-- Takes erased ids out of those that listings walk, all at once since they share members.
---@param ids string[]
local function unenrol(ids)
  local erased, stems, old, new = {}, {}, {}, {}
  for _, id in ipairs(ids) do
    if not unenrolled[id] then erased[id], stems[sub(id, 1, STEM)] = true, true end
  end
  for stem in pairs(stems) do
    for _, member in ipairs(call('ZRANGE', 'ids', '[' .. stem, '[' .. stem .. AFTER_STEM, 'BYLEX')) do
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
  local entries = read_length(id, length) or 0
  remove_entries(id, 1, entries)
  discard('journals', id)
  looks = looks - entries
end

-- The contract's REMEMBERED.
local REMEMBERED = 600000

-- Keeps the id of a job that is being removed, if a repeat of its enqueue may still come.
---@param id string
---@param created number
local function remember(id, created)
  if created + REMEMBERED > now then add(batch('ZADD', 'removed', NEW), digits(created + REMEMBERED), id) end
end

-- Removes records that came from `fetch_for_update`, and their jobs' texts.
---@param ids string[]
local function erase(ids)
  apply('HDEL', 'jobs', ids, NOTED)
  for _, id in ipairs(ids) do
    discard('args', id)
    discard('outputs', id)
  end
end

