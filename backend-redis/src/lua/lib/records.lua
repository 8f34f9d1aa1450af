-- Jobs as tables. A script reads each record once, and `send_dirty_jobs` writes those that changed.
--
-- Besides the parts of its record, a job has these links, each nil unless it applies:
--   unique, windowed     its unique key, and whether that has a window
--   replaced             the holder that its enqueue replaced
--   key, limit           its key
--   pending              if it has parents, how many of them it still waits for
--   keep_after_parent    how long it is kept if a parent cancels it; without this, none does
--   awaited              whether it has ever had a dependant
--   cause                'r' requested, or 'u' replaced or 'p' parent and then that job's id;
--                        one that was both replaced and cancelled while it ran has 'r' and the id
--   keep_after_cancel    how long it is kept if it is running, has a cause, and ends as cancelled

---@type table<string, Job|false>, Job[]
local loaded, dirty = {}, {}

-- The stages that `index` lists. Those of a plain job that goes well are left out, for speed.
local INDEXED = { w = true, f = true, x = true }

-- Given a `spare` table, this uses that for a job with no links, and then does not keep it for `find`.
---@param id string
---@param record string
---@param spare? table
---@return Job
local function parse(id, record, spare)
  local rank, stage, ended, tally, _, queue, kind, options, at = unpack_bytes('>c8c1c6c16c7Bc0I2c0I4', record)
  local links, history = unpack_bytes('>I2c0', record, at + options)
  local job = links == '' and spare
  if not job then
    job = {}
    loaded[id] = job
  end
  job.id, job.queue, job.kind, job.rank, job.ended, job.tally = id, queue, kind, rank, ended, tally
  job.stage, job.stored_stage = stage, stage
  job.fixed, job.history = sub(record, 32, at + options - 1), sub(record, history)
  if links ~= '' then
    job.unique, job.windowed, job.replaced, job.key, job.limit, job.pending, job.keep_after_parent,
      job.awaited, job.cause, job.keep_after_cancel = cmsgpack.unpack(links)
  end
  return job
end

-- Whether someone has asked to cancel it.
---@param job Job
---@return boolean
local function is_requested(job)
  return sub(job.cause or '', 1, 1) == 'r'
end

---@param job Job
---@return string
local function record_of(job)
  local links = '\0\0'
  if job.unique or job.key or job.pending or job.awaited or job.cause then
    links = cmsgpack.pack(job.unique, job.windowed, job.replaced, job.key, job.limit, job.pending,
      job.keep_after_parent, job.awaited, job.cause, job.keep_after_cancel)
    links = struct.pack('>I2', #links) .. links
  end
  return job.rank .. job.stage .. job.ended .. job.tally .. job.fixed .. links .. job.history
end

-- Reads several jobs at once, ahead of `find`.
---@param ids string[]
local function preload(ids)
  local unread = {}
  for _, id in ipairs(ids) do
    if loaded[id] == nil then unread[#unread + 1] = id end
  end
  if #unread == 0 then return end
  send_batches()
  for n, record in ipairs(fetch('jobs', unread)) do
    loaded[unread[n]] = record and parse(unread[n], record)
  end
end

-- A job, or false if it is not stored.
---@param id string
---@return Job|false
local function find(id)
  if loaded[id] == nil then preload({ id }) end
  return loaded[id]
end

---@param job Job
local function mark_dirty(job)
  if not job.dirty then job.dirty, dirty[#dirty + 1] = true, job end
end

-- Adds a job's record to the batches, with the counts and the index that follow from its stage.
---@param job Job
local function batch_record(job)
  local old, new = job.stored_stage, job.stage
  add(batch('HSET', 'jobs'), job.id, record_of(job))
  if old == new then return end
  if old then count(old, job.queue, -1) end
  count(new, job.queue, 1)
  if INDEXED[old] then add(batch('ZREM', 'index'), old .. job.id) end
  if INDEXED[new] then add(batch('ZADD', 'index'), '0', new .. job.id) end
  job.stored_stage = new
end

-- Writes the dirty jobs, and all else that is waiting to be.
local function send_dirty_jobs()
  for n = 1, #dirty do
    batch_record(dirty[n])
    dirty[n].dirty = false
    dirty[n] = nil
  end
  send_and_wake()
end

-- What the ids of a key's jobs follow in `index`.
---@param key string
---@return string
local function key_prefix(key)
  return 'k' .. key .. '\t'
end

-- The name of a key that belongs to one job.
---@param name string
---@param id string
---@return string
local function own(name, id)
  return string.format('%s:%08x%08x%08x%08x', name, unpack_bytes('>I4I4I4I4', id))
end

---@param job Job
---@param due number
local function set_due(job, due)
  job.rank = struct.pack('>c2I6', job.rank, due)
  mark_dirty(job)
end

-- Makes a job scheduled or ready, by its own due time unless `due` is given.
---@param job Job
---@param lane string
---@param due? number|false
local function put_in_queue(job, lane, due)
  local values, order, suffix = destination(job.queue, lane, due or unpack_bytes('>I6', job.rank, 3))
  add(values, order, job.rank .. job.id .. suffix)
  job.stage, woken[job.queue] = 'o', true
  mark_dirty(job)
end

-- A job's state. If it is scheduled or ready, also its lane, and the key and member that hold it.
-- A claim does not rewrite the record: an open job that waits nowhere is running.
---@param job Job
---@return string state
---@return string? lane
---@return string? key
---@return string? member
local function locate(job)
  if job.stage ~= 'o' then return state_of(job.stage) end
  send_batches()
  local member = job.rank .. job.id
  for _, lane in ipairs({ job.kind, job.kind .. SUSPECT }) do
    local key = base .. lane_name(job.queue, lane)
    if redis.call('ZSCORE', key, member) then return 'ready', lane, key, member end
    key = base .. 'scheduled:' .. job.queue
    local due = redis.call('ZSCORE', key, member .. lane)
    if due then return tonumber(due) > now and 'scheduled' or 'ready', lane, key, member .. lane end
  end
  return 'running'
end

-- Says whether a job is waiting, scheduled or ready. Takes it out of its lane, and returns that too.
---@param job Job
---@return boolean pending
---@return string? lane
local function withdraw(job)
  local state, lane, key, member = locate(job)
  if not lane then return state == 'waiting' end
  redis.call('ZREM', key, member)
  if redis.call('EXISTS', base .. lane_name(job.queue, lane)) == 0 then
    redis.call('SREM', base .. 'lanes:' .. job.queue, lane)
  end
  return true, lane
end

