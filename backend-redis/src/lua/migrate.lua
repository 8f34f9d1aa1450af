-- Does one short part of the migration from format 1. Returns the names and leases of the workers that
-- are in the way; how much is done; and how much there is in all, or nothing once it is finished.
--
-- Format 1 runs no script once `oldest_usable` is 2, and this release runs no other until `version`
-- is, so nothing else changes the store in between. Redis does not roll a script back. Each write is
-- therefore safe to repeat, and comes before the one that marks it as done.
--
-- Format 1's records are valid as they stand. Texts are searched and copied, and never decoded.
local version, oldest_usable = unpack(redis.call('HMGET', base .. 'format', 'version', 'oldest_usable'))
if version ~= '1' then return { {}, 0, false } end

-- A part ends when it has gone through this many jobs and parents, or copied this many bytes.
local PART, PART_BYTES = 2000, 8 * 1024 * 1024

---@return [string, number][]
local function live_workers()
  local workers = {}
  local leases = redis.call('ZRANGE', base .. 'leases', now, '+inf', 'BYSCORE', 'LIMIT', 0, PART, 'WITHSCORES')
  for i = 1, #leases, 2 do
    local name, lease = unpack(redis.call('HMGET', base .. 'worker:' .. leases[i], 'name', 'lease'))
    workers[#workers + 1] = { name or leases[i], tonumber(lease) or leases[i + 1] - now }
  end
  return workers
end

-- A job, or false if its record is missing or damaged. The migration leaves such a record as it is.
---@param id string
---@param record string|false
---@return Job|false
local function read(id, record)
  local job = record and parse(id, record)
  return job and not job.damage and job
end

---@param id string
---@return Job|false
local function read_stored(id)
  return read(id, redis.call('HGET', base .. 'jobs', id))
end

-- Marks a job that a crash would fail for good, if it can still run.
---@param job Job
---@param record string
local function mark_never_ahead(job, record)
  if job.stage == 'c' then return end
  local _, _, options = unpack_bytes('>Bc0I2c0I4c0', record, NEVER_AHEAD + 1)
  if string.find(options, '"at_most_once":true', 1, true) or string.find(options, '"max_crashes":[01][,}]') then
    redis.call('HSET', base .. 'jobs', job.id, sub(record, 1, NEVER_AHEAD - 1) .. '\1' .. sub(record, NEVER_AHEAD + 1))
  end
end

-- Format 1 may have dropped a failed or cancelled job from its parents' dependants, or never have
-- entered it there. Returns how many parents it has.
---@param job Job
---@return integer
local function tie_again(job)
  local parents = split_ids(redis.call('HGET', base .. 'parents', job.id) or '')
  for _, id in ipairs(parents) do
    local parent = read_stored(id)
    if parent then
      redis.call('ZADD', base .. own('dependants', id), ENDED, job.id)
      if not parent.awaited then
        parent.awaited = true
        redis.call('HSET', base .. 'jobs', id, record_of(parent))
      end
    end
  end
  return #parents
end

-- Returns how many parents it went through.
---@param id string
---@param record string|false
---@return integer
local function migrate_job(id, record)
  local job = read(id, record)
  if (not job or job.pending) and redis.call('EXISTS', base .. own('needed', id)) == 1 then
    redis.call('SADD', base .. 'unneeded', id)
  end
  if not job then return 0 end
  mark_never_ahead(job, record --[[@as string]])
  if job.stage == 'o' and job.cause and job.unique then
    uniques.free(job)
    uniques.send()
    send_batches()
  end
  return job.pending and (job.stage == 'f' or job.stage == 'x') and tie_again(job) or 0
end

-- Each of the next four functions does one part of its work, and says whether it found any.

-- Goes through `ids`, from the member after the one that the hash `migration` has.
---@return boolean
local function migrate_jobs()
  local after, done = unpack(redis.call('HMGET', base .. 'migration', 'after', 'jobs'))
  local jobs, parents, bytes = 0, 0, 0
  local members, at = {}, 0
  while jobs + parents < PART and bytes < PART_BYTES do
    if at == #members then
      members, at = redis.call('ZRANGE', base .. 'ids', after and '(' .. after or '-', '+', 'BYLEX', 'LIMIT', 0, 100), 0
      if #members == 0 then break end
    end
    at = at + 1
    after = members[at]
    -- A job with parents has a member to itself, so it cannot outdate a record that is read here.
    local ids = split_ids(after)
    for n, record in ipairs(fetch('jobs', ids)) do
      parents, bytes = parents + migrate_job(ids[n], record), bytes + #(record or '')
    end
    jobs = jobs + #ids
  end
  if jobs == 0 then return false end
  redis.call('HSET', base .. 'migration', 'after', after, 'jobs', (done or 0) + jobs)
  return true
end

-- A checkpoint, less the marker of optional text, becomes its job's only entry.
---@return boolean
local function move_checkpoints()
  local moved, bytes = {}, 0
  for n, id in ipairs(redis.call('HRANDFIELD', base .. 'checkpoints', PART)) do
    local text = sub(redis.call('HGET', base .. 'checkpoints', id), 2)
    write_entry(id, 1, text)
    moved[n], bytes = id, bytes + #text
    if bytes >= PART_BYTES then break end
  end
  send_batches()
  apply('HDEL', 'checkpoints', moved)
  return #moved > 0
end

---@return boolean
local function move_unblocks()
  local left, scored = redis.call('ZRANGE', base .. 'releases', 0, PART - 1, 'WITHSCORES'), {}
  if #left == 0 then return false end
  for i = 1, #left, 2 do scored[i], scored[i + 1] = left[i + 1], left[i] end
  apply('ZADD', 'unblocks', scored)
  redis.call('ZREMRANGEBYRANK', base .. 'releases', 0, #left / 2 - 1)
  return true
end

-- Format 1 kept an expired parent in the set `needed` of a dependant, and `migrate_job` has added
-- all such dependants to `unneeded`. The parents go back to `expiry`, for pruning to pin afresh.
---@return boolean
local function return_parents()
  local room = PART
  for _, dependant in ipairs(redis.call('SRANDMEMBER', base .. 'unneeded', PART)) do
    -- Only a damaged member is no id.
    if #dependant == 16 then
      local needed = own('needed', dependant)
      local ids = redis.call('SRANDMEMBER', base .. needed, room)
      for _, id in ipairs(ids) do
        local parent = read_stored(id)
        if parent and FINAL[parent.stage] then redis.call('ZADD', base .. 'expiry', 'NX', 0, id) end
      end
      apply('SREM', needed, ids)
      room = room - #ids
      if room == 0 then break end
    end
    redis.call('SREM', base .. 'unneeded', dependant)
    room = room - 1
    if room == 0 then break end
  end
  return room < PART
end

if oldest_usable == '1' then
  local workers = live_workers()
  if #workers > 0 then return { workers, 0, 0 } end
  -- Never delete this field: without it, format 1 takes the store for a new one of its own.
  redis.call('HSET', base .. 'format', 'oldest_usable', OLDEST_USABLE)
end

if not (migrate_jobs() or move_checkpoints() or move_unblocks() or return_parents()) then
  redis.call('DEL', base .. 'migration')
  redis.call('HSET', base .. 'format', 'version', VERSION)
  return { {}, 0, false }
end

-- Progress is in jobs and checkpoints. Each that has been moved has two fields in `journals`.
local moved = math.floor(redis.call('HLEN', base .. 'journals') / 2)
local total = redis.call('HLEN', base .. 'jobs') + redis.call('HLEN', base .. 'checkpoints') + moved
return { {}, (redis.call('HGET', base .. 'migration', 'jobs') or 0) + moved, total }
