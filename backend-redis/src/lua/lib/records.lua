-- Jobs as tables. A script reads each record once, and `send_dirty_jobs` writes those that changed.
--
-- Besides the parts of its record, a job has these links, each nil unless it applies:
--   unique, windowed     its unique key, and whether that has a window
--   replaced             the holder that its enqueue replaced
--   key, limit           its key
--   pending              if it has parents, how many of them it still waits for
--   keep_after_parent    how long it is kept if a parent cancels it; without this, none does
--   awaited              whether it has ever had a dependant
--   cause                'r' requested, 'l' late, or 'u' replaced, 'p' parent or 'a' caller and then that job's id;
--                        one that was both replaced and cancelled while it ran has 'r' and the id
--   keep_after_cancel    how long it is kept if it is running, has a cause, and ends as cancelled
--   life                 how often it was retried before the unblock of its end was done
--   latest               its latest due time, which a job that replaces it takes over
--   mail, parked         whether it has a mailbox, and marks
--   has_children         whether it has ever had a child
--   has_follow_up        whether it has a follow-up
--   caller               the job that it was enqueued as a child of
--   report_name          the name of its report, until it has reported
--   keep_after_caller    until then, how long it is kept if its caller's end cancels it; without this, that does not
--
-- A record that is damaged still reads as a job, which has `damage`. One whose stage is unknown also
-- has `stateless`, and gets the stage that the rest of the store gives it.

---@type table<string, Job|false>, Job[]
local loaded, dirty = {}, {}

-- The changes to `deadlines`, which has the waiting, scheduled and ready jobs by their times to start by.
---@type table<string, number|false>
local deadlines = {}

-- How many jobs of each key are in progress, once that has been read; and the keys whose numbers have been set.
---@type table<string, number>, table<string, true>
local slots, dirty_slots = {}, {}

-- The stage 'o', as a byte.
local OPEN = 111

-- The stages that `index` lists. Those of a plain job that goes well are left out, for speed.
local INDEXED = { w = true, f = true, x = true }

-- The name of a key that belongs to one job.
---@param name string
---@param id string
---@return string
local function own(name, id)
  return string.format('%s:%08x%08x%08x%08x', name, unpack_bytes('>I4I4I4I4', id))
end

-- A record for a job whose own cannot be read.
---@param queue string
---@param kind string
---@return string
local function blank_record(queue, kind)
  return struct.pack('>I2c6c1c6I4I4I4I4c6BBc0I2c0I4I2', 32767, stamp, 'd', NO_TIME, 0, 0, 0, 0, stamp, 0,
    #queue, queue, #kind, kind, 0, 0)
end

-- Gives a job its links, if all of them are sound, and says whether they were.
---@param job Job
---@param decoded boolean
---@param ... any
---@return boolean
local function set_links(job, decoded, ...)
  local unique, windowed, replaced, key, limit, pending, after_parent, awaited, cause, after_cancel, life, latest = ...
  local sound = decoded and select('#', ...) >= 10
    and (unique == nil or type(unique) == 'string')
    and (replaced == nil or type(replaced) == 'string' and #replaced == 16)
    and (key == nil or type(key) == 'string' and type(limit) == 'number' and whole(limit, 1, 2 ^ 32 - 1))
    and (pending == nil or whole(pending, 0) == pending)
    and (after_parent == nil or whole(after_parent, 0))
    and (cause == nil or cause == 'r' or cause == 'l'
      or type(cause) == 'string' and #cause == 17 and string.find(cause, '^[rupa]'))
    and (after_cancel == nil or whole(after_cancel, 0))
    and (life == nil or whole(life, 1))
    and (latest == nil or whole(latest, 0, LATEST) == latest)
  if not sound then return false end
  if select('#', ...) > 12 then
    local mail, parked, has_children, has_follow_up, caller, report_name, after_caller = select(13, ...)
    sound = select('#', ...) == 19
      and (caller == nil or type(caller) == 'string' and #caller == 16)
      and (report_name == nil or caller and type(report_name) == 'string')
      and (after_caller == nil or report_name and whole(after_caller, 0) == after_caller)
    if not sound then return false end
    job.mail, job.parked, job.has_children, job.has_follow_up = mail, parked, has_children, has_follow_up
    job.caller, job.report_name, job.keep_after_caller = caller, report_name, after_caller
  end
  job.unique, job.windowed, job.replaced, job.key, job.limit = unique, windowed, replaced, key, key and limit
  job.pending, job.keep_after_parent, job.awaited = pending, after_parent, awaited
  job.cause, job.keep_after_cancel, job.life, job.latest = cause, after_cancel, life, latest
  return true
end

-- The stage in which a job is counted, if its record does not say.
---@param job Job
---@return Stage
local function infer_stage(job)
  for stage in pairs(INDEXED) do
    if call('ZSCORE', 'index', stage .. job.id) then return stage end
  end
  return job.ended == NO_TIME and 'o' or 'c'
end

-- The kind, tenant and time to start by in a record's label.
---@param label string
---@return string kind
---@return string tenant
---@return number? start_by
local function read_label(label)
  local kind, tenant, start_by = string.match(label, '^([^\t]*)\t([^\t]*)\t(%d*)$')
  return kind or label, tenant or '', kind and whole(start_by, 0, LATEST)
end

-- Given a `spare` table, this uses that for an open job with no links, and then does not keep it for `find`.
---@param id string
---@param record string
---@param spare? table
---@return Job
local function parse(id, record, spare)
  local readable, rank, stage, ended, tally, _, queue, label, _, links, history = parts_of(record)
  if not readable then
    local job = parse(id, blank_record('', ''))
    job.stored_stage, job.awaited, job.damage = false, true, 'its record cannot be read'
    return job
  end
  local job = links == '' and stage == 'o' and spare
  if not job then
    -- The nils make room for all its fields, since a table is slow to grow.
    job = {
      id = nil, queue = nil, rank = nil, ended = nil, tally = nil, kind = nil, tenant = nil, start_by = nil,
      fixed = nil, history = nil, stage = nil, stored_stage = nil, dirty = nil, unique = nil, key = nil,
      limit = nil, pending = nil,
    }
    loaded[id] = job
  end
  job.id, job.queue, job.rank, job.ended, job.tally = id, queue, rank, ended, tally
  job.kind, job.tenant, job.start_by = read_label(label)
  job.fixed, job.history = sub(record, 32, history - #links - 3), sub(record, history)
  if links ~= '' and not set_links(job, pcall(cmsgpack.unpack, links)) then
    job.awaited, job.damage = true, 'its key, unique key, parents or cause of cancelling cannot be read'
  end
  if stage == 'd' then
    job.damage = 'its record was damaged, so it was set aside'
  elseif stage ~= 'o' and not STATES[stage] then
    stage, job.stateless, job.damage = infer_stage(job), true, 'its state is unknown'
  end
  if job.damage and #id == 16 then
    -- Its links may be lost, and to add one must not write over the damage.
    job.mail = call('EXISTS', own('mail', id)) == 1 or nil
    job.parked = call('HEXISTS', 'marks', id) == 1 or nil
    job.has_children = call('EXISTS', own('children', id)) == 1 or nil
    job.has_follow_up = call('HEXISTS', 'follow_ups', id) == 1 or nil
  end
  job.stage, job.stored_stage = stage, stage
  return job
end

-- Whether someone, or the end of its caller, has asked to cancel it.
---@param job Job
---@return boolean
local function is_requested(job)
  return job.cause ~= nil and string.find(job.cause, '^[ra]') ~= nil
end

---@param job Job
---@return string
local function record_of(job)
  local links, has_mail_links = '\0\0', job.mail or job.parked or job.has_children or job.has_follow_up or job.caller
  if job.unique or job.key or job.pending or job.awaited or job.cause or has_mail_links then
    links = cmsgpack.pack(job.unique, job.windowed, job.replaced, job.key, job.limit, job.pending,
      job.keep_after_parent, job.awaited, job.cause, job.keep_after_cancel)
    if job.life or job.latest or has_mail_links then links = links .. cmsgpack.pack(job.life, job.latest) end
    if has_mail_links then
      links = links .. cmsgpack.pack(job.mail, job.parked, job.has_children, job.has_follow_up, job.caller,
        job.report_name, job.keep_after_caller)
    end
    links = struct.pack('>I2', #links) .. links
  end
  return job.rank .. job.stage .. job.ended .. job.tally .. job.fixed .. links .. job.history
end

-- Reads several jobs at once, ahead of `find`.
---@param ids string[]
local function preload(ids)
  local unread = {}
  for _, id in ipairs(ids) do
    -- This also passes over an id that comes twice.
    if loaded[id] == nil then unread[#unread + 1], loaded[id] = id, false end
  end
  if #unread == 0 then return end
  send_batches()
  for n, record in ipairs(fetch_for_update('jobs', unread)) do
    loaded[unread[n]] = #unread[n] == 16 and record and parse(unread[n], record)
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
  add(batch('HSET', 'jobs', NOTED), job.id, record_of(job))
  if old == new then return end
  if old then count(old, job.queue, -1) end
  count(new, job.queue, 1)
  local was, is = old == 'w' or old == 'o', new == 'w' or new == 'o'
  if was ~= is and job.tenant ~= '' then tenants.count('unfinished', job.queue, job.tenant, is and 1 or -1) end
  if INDEXED[old] then add(batch('ZREM', 'index', UNSCORED), old .. job.id) end
  if INDEXED[new] then add(batch('ZADD', 'index', NEW), '0', new .. job.id) end
  job.stored_stage = new
end

-- Writes the dirty jobs, and all else that is waiting to be.
local function send_dirty_jobs()
  for n = 1, #dirty do
    batch_record(dirty[n])
    dirty[n].dirty = false
    dirty[n] = nil
  end
  for id, time in pairs(deadlines) do
    if time then add(batch('ZADD', 'deadlines'), digits(time), id) else add(batch('ZREM', 'deadlines'), id) end
    deadlines[id] = nil
  end
  if next(dirty_slots) then
    local keys, numbers = {}, {}
    for key in pairs(dirty_slots) do keys[#keys + 1], numbers[#keys + 1], dirty_slots[key] = key, slots[key], nil end
    write_counts('slots', keys, numbers)
  end
  if next(uniques) then uniques.send() end
  if next(tenants) then tenants.send() end
  if next(lanes) then lanes.send() end
  send_and_wake()
end

-- What the ids of a key's jobs follow in `index`.
---@param key string
---@return string
local function key_prefix(key)
  return 'k' .. key .. '\t'
end

---@param job Job
---@param due number
local function set_due(job, due)
  job.rank = struct.pack('>c2I6', job.rank, due)
  -- If the clock has been set back, the new time must not pass for one that was due at the enqueue.
  if unpack_bytes('>I6', job.fixed) > now then job.fixed = stamp .. sub(job.fixed, 7) end
  mark_dirty(job)
end

-- Where a job waits. See `lanes.find`.
---@param job Job
---@param is_suspect? boolean
---@return string
local function place_of(job, is_suspect)
  local shelf = is_suspect and job.kind .. SUSPECT or job.kind
  return job.tenant == '' and shelf or shelf .. TENANTS .. '\t' .. job.tenant
end

-- Makes a job scheduled or ready, by its own due time unless `due` is given.
---@param job Job
---@param place string
---@param due? number|false
local function put_in_queue(job, place, due)
  lanes.put(job.queue, place, due or unpack_bytes('>I6', job.rank, 3), job.rank .. job.id)
  job.stage, woken[job.queue] = 'o', true
  mark_dirty(job)
end

-- The same for a job that has been waiting. One that was due when it was stored is ready, even if the
-- clock has been set back since.
---@param job Job
local function let_through(job)
  put_in_queue(job, place_of(job), unpack_bytes('>I6', job.rank, 3) <= unpack_bytes('>I6', job.fixed) and now)
end

---@param queue string
---@param shelf string
local function unlist_if_empty(queue, shelf)
  if call('EXISTS', shelf_name(queue, shelf)) == 0 then apply('SREM', 'lanes:' .. queue, { shelf }) end
end

-- For a job that has been taken off a shelf or from a worker because its record is missing or
-- damaged. It stops counting as open, so that it takes up none of its queue's concurrency.
---@param id string
---@param queue string Empty if that is not known.
---@param kind string
local function set_aside(id, queue, kind)
  local job = find(id)
  if not job then
    count('o', queue, -1)
  elseif not job.stored_stage and queue ~= '' then
    job = parse(id, blank_record(queue, kind))
    job.stored_stage, job.awaited = 'o', true
    mark_dirty(job)
  elseif job.stage == 'o' and job.stateless then
    job.stage = 'd'
    mark_dirty(job)
  end
end

-- A value of `held:WORKER` is a hold: the exchange that claimed the job, the time, and the job's queue.
-- A tab and its tenant follow, if it has one. Holds that format 1 made have no queue.
local HOLD = 14

-- Takes a job that is not running from a worker that holds it.
---@param worker string
---@param id string
---@param hold string
local function drop_hold(worker, id, hold)
  apply('HDEL', 'held:' .. worker, { id })
  apply('SREM', 'cancels:' .. worker, { id })
  local queue, tenant = string.match(sub(hold, HOLD + 1), '^([^\t]*)\t?(.*)$')
  tenants.count('running', queue, tenant, -1)
  set_aside(id, queue, '')
  if queue ~= '' then woken[queue] = true end
end

