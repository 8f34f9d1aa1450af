-- The end of a job, and the unblocking that it sets off.
--
-- An end leaves unblocks: 'k' and a key whose line may move, or 'c' or 'x' and a parent that did or
-- did not complete. A script does its own while it has steps, and leaves the rest in the key
-- `unblocks` for the exchanges that follow.

-- A step tells one dependant of one parent's end, or lets one job out of a line.
local STEPS = 2000
local steps, unblocks, next_unblock = STEPS, {}, 1

-- A job is in each parent's set of dependants with one of these scores: it waits for that parent; it
-- does not; or it is known to have failed or been cancelled. See pins.lua for when it leaves the set.
local WAITS, TOLD, ENDED = '0', '1', '2'

-- The last place in each line that has a batch of jobs joining it.
---@type table<string, number>
local tails = {}

-- The Redis key of a line, with any such batch written.
---@param key string
---@return string
local function written_line(key)
  if tails[key] then send_batches() end
  tails[key] = nil
  return base .. 'line:' .. key
end

---@param job Job
---@return boolean
local function is_in_line(job)
  return job.stage == 'w' and (job.pending or 0) == 0
end

-- Frees a job's unique key, if it still holds that. A key with a window has a longer value.
---@param job Job
local function free_unique(job)
  if job.unique and redis.call('HGET', base .. 'unique', job.unique) == job.id then
    redis.call('HDEL', base .. 'unique', job.unique)
  end
end

-- For a job that has ended or is being removed. Leaves it to pruning to unpin its parents.
---@param job Job
local function review_pins(job)
  if job.pending and redis.call('EXISTS', base .. own('pinned', job.id)) == 1 then
    redis.call('SADD', base .. 'unpinning', job.id)
  end
end

-- The only way into a final state. The job is in no lane, and no worker holds it.
---@param job Job
---@param stage Stage
---@param keep number
local function finalise(job, stage, keep)
  local id, key = job.id, job.key
  free_unique(job)
  if key and job.stage == 'o' then
    if redis.call('HINCRBY', base .. 'slots', key, -1) <= 0 then redis.call('HDEL', base .. 'slots', key) end
    unblocks[#unblocks + 1] = 'k' .. key
  elseif key and is_in_line(job) then
    redis.call('ZREM', written_line(key), id)
    unblocks[#unblocks + 1] = 'k' .. key
  end
  if job.awaited then unblocks[#unblocks + 1] = (stage == 'c' and 'c' or 'x') .. id end
  review_pins(job)
  job.stage, job.ended, job.keep_after_cancel = stage, stamp, nil
  mark_dirty(job)
  add(batch('ZADD', 'expiry'), digits(now + keep), id)
end

---@param job Job
---@param cause string
---@param keep number
local function cancel(job, cause, keep)
  job.cause = cause
  finalise(job, 'x', keep)
end

-- Lets a job through if its key has room for it, and says whether it did.
---@param job Job
---@return boolean
local function take_slot(job)
  if tonumber(redis.call('HGET', base .. 'slots', job.key) or 0) >= job.limit then return false end
  redis.call('HINCRBY', base .. 'slots', job.key, 1)
  put_in_queue(job, job.kind)
  return true
end

-- For a waiting job whose parents have ended. One with no key goes straight through.
---@param job Job
---@return nil
local function join_line(job)
  local key = job.key
  if not key then return put_in_queue(job, job.kind) end
  local last = tails[key] or redis.call('ZRANGE', written_line(key), '-1', '-1', 'WITHSCORES')[2]
  if not last and take_slot(job) then return end
  tails[key] = (last or 0) + 1
  add(batch('ZADD', 'line:' .. key), tails[key], job.id)
end

---@param key string
---@return boolean done
local function move_line(key)
  local line = written_line(key)
  while true do
    local id = redis.call('ZRANGE', line, '0', '0')[1]
    if not id then return true end
    if steps <= 0 then return false end
    -- A job is missing only from a damaged store, and must not block the line as well.
    local job = find(id)
    if job and not take_slot(job) then return true end
    redis.call('ZREM', line, id)
    steps = steps - 1
  end
end

---@param parent string
---@param completed boolean
---@return boolean done
local function tell_dependants(parent, completed)
  local name, told = own('dependants', parent), {}
  local ids = redis.call('ZRANGE', base .. name, WAITS, WAITS, 'BYSCORE', 'LIMIT', 0, steps + 1)
  local done = #ids <= steps
  if not done then ids[#ids] = nil end
  steps = steps - #ids
  preload(ids)
  for n, id in ipairs(ids) do
    local job = find(id)
    if job and job.stage == 'w' and not is_in_line(job) then
      if job.keep_after_parent and not completed then
        cancel(job, 'p' .. parent, job.keep_after_parent)
      else
        job.pending = job.pending - 1
        mark_dirty(job)
        if job.pending == 0 then join_line(job) end
      end
    end
    told[2 * n - 1], told[2 * n] = TOLD, id
  end
  apply('ZADD', name, told)
  if done and not find(parent) then redis.call('UNLINK', base .. name) end
  return done
end

-- Works on an unblock while there are steps, and says whether it is done.
---@param work string
---@return boolean
local function perform(work)
  local sort, subject = sub(work, 1, 1), sub(work, 2)
  if sort == 'k' then return move_line(subject) end
  return tell_dependants(subject, sort == 'c')
end

-- Does this script's unblocks, and those that they leave, as far as its steps go.
local function unblock()
  while unblocks[next_unblock] and perform(unblocks[next_unblock]) do next_unblock = next_unblock + 1 end
end

-- Works on the unblocks that earlier scripts left, with new steps. Says whether any remain.
---@return boolean
local function catch_up()
  local left = redis.call('ZRANGE', base .. 'unblocks', 0, STEPS - 1)
  if #left == 0 then return false end
  steps = STEPS
  for _, work in ipairs(left) do
    if not perform(work) then return true end
    redis.call('ZREM', base .. 'unblocks', work)
  end
  return redis.call('EXISTS', base .. 'unblocks') == 1
end

-- Ends a script's changes to jobs. Says whether it has left unblocks for later.
---@return boolean
local function unblock_and_send()
  unblock()
  local left = unblocks[next_unblock] ~= nil
  if left then
    local last = redis.call('ZRANGE', base .. 'unblocks', '-1', '-1', 'WITHSCORES')[2] or 0
    for n = next_unblock, #unblocks do redis.call('ZADD', base .. 'unblocks', 'NX', last + n, unblocks[n]) end
  end
  send_dirty_jobs()
  return left
end

