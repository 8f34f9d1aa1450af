-- The end of a job, and the unblocking that it sets off.
--
-- An end leaves unblocks: 'k' and a key whose line may move; 'c' or 'x' and a parent that did or
-- did not complete; or 'a' and a caller. A job's `life` follows, if it has one. A script does its own while it
-- has steps, and leaves the rest in the key `unblocks` for the exchanges that follow.

-- A step tells one dependant of one parent's end, cancels one child, or lets one job out of a line.
local STEPS = 2000
local steps, unblocks, next_unblock = STEPS, {}, 1

-- How many more bytes this script may copy for follow-ups before it leaves further cancels to another.
local copy_room = 2 ^ 24

-- reports.lua fills this, in the scripts that end jobs.
local reports = {}

-- A job is in each parent's set of dependants with one of these scores: it waits for that parent; it
-- does not; or it is known to have failed or been cancelled. See pins.lua for when it leaves the set.
local WAITS, TOLD, ENDED = '0', '1', '2'

-- The score of those that wait for one life of a parent to end. It is WAITS or below.
---@param life? Numeric
---@return string
local function waiting_for(life)
  return life and '-' .. life or WAITS
end

-- Removes the set of a removed job's dependants. If some have yet to be told, the unblock that tells
-- the last of them does.
---@param parent string
local function forget_dependants(parent)
  local name = own('dependants', parent)
  if call('ZCOUNT', name, '-inf', WAITS) == 0 then discard(name) end
end

-- The last place in each line that has a batch of jobs joining it.
---@type table<string, number>
local tails = {}

-- The first two jobs of each line that has been read ahead, with their places.
---@type table<string, string[]>
local heads = {}

-- The name of a line, with any such batch written. Whatever changes a line calls this first.
---@param key string
---@return string
local function written_line(key)
  if tails[key] then send_batches() end
  tails[key], heads[key] = nil, nil
  return 'line:' .. key
end

---@param job Job
---@return boolean
local function is_in_line(job)
  return job.stage == 'w' and (job.pending or 0) == 0
end

-- For a job that has ended or is being removed. Leaves it to pruning to unpin its parents.
---@param job Job
local function review_pins(job)
  if job.pending and call('EXISTS', own('pinned', job.id)) == 1 then
    apply('SADD', 'unpinning', { job.id })
  end
end

-- Reads the numbers of several keys at once, ahead of `slots_taken`.
---@param keys string[]
local function preload_slots(keys)
  local unread = {}
  for _, key in ipairs(keys) do
    if not slots[key] then unread[#unread + 1], slots[key] = key, 0 end
  end
  for n, value in ipairs(fetch_for_update('slots', unread)) do slots[unread[n]] = read_count(value) end
end

-- How many jobs of a key are in progress, after this change.
---@param key string
---@param change? integer
---@return number
local function slots_taken(key, change)
  if not slots[key] then preload_slots({ key }) end
  if change then slots[key], dirty_slots[key] = math.max(slots[key] + change, 0), true end
  return slots[key]
end

-- The only way into a final state. The job is on no shelf, and no worker holds it.
---@param job Job
---@param stage Stage
---@param keep number
---@param output? string Optional text.
local function finalise(job, stage, keep, output)
  local id, key = job.id, job.key
  if job.unique then uniques.free(job) end
  if key and (job.stage == 'o' or job.stage == 'd') then
    slots_taken(key, -1)
    unblocks[#unblocks + 1] = 'k' .. key
  elseif key and is_in_line(job) then
    apply('ZREM', written_line(key), { id })
    unblocks[#unblocks + 1] = 'k' .. key
  end
  if job.awaited then unblocks[#unblocks + 1] = (stage == 'c' and 'c' or 'x') .. id .. (job.life or '') end
  review_pins(job)
  if job.start_by then deadlines[id] = false end
  job.stage, job.ended, job.keep_after_cancel = stage, stamp, nil
  mark_dirty(job)
  add(batch('ZADD', 'expiry', NEW), digits(now + keep), id)
  if job.report_name or job.has_children or job.has_follow_up or job.parked then reports.follow_end(job, output) end
end

---@param job Job
---@param cause string
---@param keep number
local function cancel(job, cause, keep)
  job.cause = cause
  finalise(job, 'x', keep)
end

-- The running jobs that are to be cancelled. Their workers are told together, which takes a look at each worker.
---@type string[]
local requested = {}

-- Cancels a waiting, scheduled or ready job. One that is running only gets the cause.
---@param job Job
---@param cause string
---@param keep number
---@return boolean changed
local function request_cancel(job, cause, keep)
  if places.withdraw(job) then
    cancel(job, cause, keep)
  elseif job.stage == 'o' and not is_requested(job) then
    job.cause = job.cause and 'r' .. sub(job.cause, 2) or cause
    job.keep_after_cancel, requested[#requested + 1] = keep, job.id
    if job.unique then uniques.free(job) end
    mark_dirty(job)
  else
    return false
  end
  return true
end

-- Lets a job through if its key has room for it, and says whether it did. One that has waited becomes due
-- now, so that a long line does not go ahead of other keys' jobs.
---@param job Job
---@param has_waited? boolean
---@return boolean
local function take_slot(job, has_waited)
  if slots_taken(job.key) >= job.limit then return false end
  slots_taken(job.key, 1)
  if has_waited and unpack_bytes('>I6', job.rank, 3) < now then set_due(job, now) end
  let_through(job)
  return true
end

-- For a waiting job whose parents have ended. One with no key goes straight through.
---@param job Job
---@param has_waited? boolean
---@return nil
local function join_line(job, has_waited)
  local key = job.key
  if not key then return let_through(job) end
  local last = tails[key] or call('ZRANGE', written_line(key), '-1', '-1', 'WITHSCORES')[2]
  if not last and take_slot(job, has_waited) then return end
  tails[key] = (last or 0) + 1
  add(batch('ZADD', 'line:' .. key, NEW), tails[key], job.id)
end

---@param key string
---@return boolean done
local function move_line(key)
  ---@type string[]|false|nil
  local first = not tails[key] and heads[key]
  local line = written_line(key)
  repeat
    first = first or call('ZRANGE', line, '0', '1', 'WITHSCORES')
    for n = 1, #first, 2 do
      if steps <= 0 then return false end
      -- In a damaged store the job may be missing or belong elsewhere, and must not block the line as well.
      local job = find(first[n])
      if job and job.key == key and is_in_line(job) and not take_slot(job, true) then return true end
      remove_first(line, { first[n] }, first[n + 1])
      steps = steps - 1
    end
    local is_empty = #first < 4
    first = nil
  until is_empty
  return true
end

-- The members of a set that wait for one life of a job to end, as many as there are steps for.
---@param name string
---@param life? number
---@return string[] members
---@return boolean are_all
local function take_steps(name, life)
  local score = waiting_for(life)
  local members = call('ZRANGE', name, score, score, 'BYSCORE', 'LIMIT', 0, steps + 1)
  local are_all = #members <= steps
  if not are_all then members[#members] = nil end
  steps = steps - #members
  return members, are_all
end

---@param parent string
---@param life? number
---@param completed boolean
---@return boolean done
local function tell_dependants(parent, life, completed)
  local name, told = own('dependants', parent), {}
  local ids, done = take_steps(name, life)
  preload(ids)
  for n, id in ipairs(ids) do
    if copy_room <= 0 then
      done, steps = false, 0
      break
    end
    local job = find(id)
    if job and job.stage == 'w' and not is_in_line(job) then
      if job.keep_after_parent and not completed then
        cancel(job, 'p' .. parent, job.keep_after_parent)
      else
        job.pending = job.pending - 1
        mark_dirty(job)
        if job.pending == 0 then join_line(job, true) end
      end
    end
    told[2 * n - 1], told[2 * n] = TOLD, id
  end
  apply('ZADD', name, told, not life and UNSCORED or nil)
  if done and not find(parent) then forget_dependants(parent) end
  return done
end

-- Works on an unblock while there are steps, and says whether it is done.
---@param work string
---@return boolean
local function perform(work)
  local sort, subject = sub(work, 1, 1), sub(work, 2)
  if sort == 'k' then return move_line(subject) end
  if #subject < 16 then return true end
  local id, life = sub(subject, 1, 16), whole(sub(subject, 17), 1)
  if sort == 'a' then return reports.cancel_children(id, life) end
  return tell_dependants(id, life, sort == 'c')
end

-- Reads at once the first jobs of the unblocks up to this one. To read each by itself would send every batch.
---@param last integer
local function read_ahead(last)
  local ids = {}
  for n = next_unblock, last do
    local sort, subject = sub(unblocks[n], 1, 1), sub(unblocks[n], 2)
    if sort == 'k' and not heads[subject] then
      local first = call('ZRANGE', written_line(subject), '0', '1', 'WITHSCORES')
      heads[subject] = first
      ids[#ids + 1] = first[1]
      ids[#ids + 1] = first[3]
    elseif sort == 'c' then
      ids[#ids + 1] = call('ZRANGE', own('dependants', subject), '0', '0')[1]
    end
  end
  preload(ids)
end

-- Does this script's unblocks, and those that they leave, as far as its steps go.
local function unblock()
  while unblocks[next_unblock] do
    local last = math.min(#unblocks, next_unblock + steps)
    if last > next_unblock then read_ahead(last) end
    while next_unblock <= last do
      if not perform(unblocks[next_unblock]) then return end
      next_unblock = next_unblock + 1
    end
  end
end

-- Works on the unblocks that earlier scripts left, with new steps. Says whether any remain.
---@return boolean
local function catch_up()
  local left = call('ZRANGE', 'unblocks', '0', digits(STEPS - 1))
  if #left == 0 then return false end
  steps = STEPS
  for _, work in ipairs(left) do
    if not perform(work) then return true end
    apply('ZREM', 'unblocks', { work })
  end
  return call('EXISTS', 'unblocks') == 1
end

-- Ends a script's changes to jobs. Says whether it has left unblocks for later.
---@return boolean
local function unblock_and_send()
  unblock()
  if requested[1] then
    places.tell_workers(requested)
    requested = {}
  end
  local left = unblocks[next_unblock] ~= nil
  if left then
    local last = call('ZRANGE', 'unblocks', '-1', '-1', 'WITHSCORES')[2] or 0
    local rest, scored = {}, {}
    for n = next_unblock, #unblocks do rest[#rest + 1] = unblocks[n] end
    for n, score in ipairs(fetch('unblocks', rest, 'ZMSCORE')) do
      scored[2 * n - 1], scored[2 * n] = score or last + next_unblock + n - 1, rest[n]
    end
    apply('ZADD', 'unblocks', scored)
    next_unblock = #unblocks + 1
  end
  send_dirty_jobs()
  return left
end

