-- ARGV: the ids, joined; states; an action and its values. Returns how many of the ids it got
-- through, and those that changed, joined.
local ids, states, actions = split_ids(ARGV[1]), read_states(ARGV[2]), {}

-- The running jobs that are to be cancelled.
local requested = {}

---@param job Job
---@param keep string
---@return boolean changed
function actions.cancel(job, keep)
  if withdraw(job) then
    cancel(job, 'r', tonumber(keep) --[[@as number]])
  elseif job.stage == 'o' and not is_requested(job) then
    job.cause = 'r' .. sub(job.cause or '', 2)
    job.keep_after_cancel, requested[#requested + 1] = tonumber(keep), job.id
    free_unique(job)
    mark_dirty(job)
  else
    return false
  end
  return true
end

-- Whether a job's end has dependants yet to be told, or a stored unblock. Either belongs to that end, so
-- those that wait for the next must wait for another life.
---@param job Job
---@return boolean
local function is_still_telling(job)
  if not job.awaited then return false end
  local untold = waiting_for(job.life)
  return call('ZCOUNT', own('dependants', job.id), untold, untold) > 0
    or call('ZSCORE', 'unblocks', 'x' .. job.id .. (job.life or '')) ~= false
end

---@param job Job
---@return boolean changed
function actions.retry(job)
  if job.stage ~= 'f' and job.stage ~= 'x' then return false end
  if job.start_by and job.start_by <= now then return false end
  -- No worker would take a job that has lost its kind, and none may run one without its parents.
  local joined = parents_of(job)
  if job.kind == '' or not joined then return false end
  local id, takes_unique = job.id, job.unique and not job.windowed
  if takes_unique and unique_holder(job.unique) then return false end
  local parents = split_ids(joined)
  looks = looks - #parents
  preload(parents)
  if cancelling_parent(job, parents) then return false end

  if takes_unique then take_unique(job) end
  if is_still_telling(job) then job.life = (job.life or 0) + 1 end
  add(batch('ZREM', 'expiry'), id)
  discard('outputs', id)
  job.tally = NO_COUNT .. sub(job.tally, 5, 12) .. NO_COUNT
  job.ended, job.cause = NO_TIME, nil
  set_due(job, now)
  admit(job, parents)
  return true
end

---@param job Job
---@param how string
---@param time string
---@return boolean changed
function actions.reschedule(job, how, time)
  local pending, place = withdraw(job)
  if not pending then return false end
  set_due(job, resolve(how, time))
  if place then put_in_queue(job, place) end
  return true
end

---@param job Job
---@return boolean? changed Nothing if the looks ran out before it could tell.
function actions.delete(job)
  if FINAL[job.stage] then
    local dependant = pinned_by(job)
    if dependant == nil then return nil end
    if dependant then return false end
  elseif job.stage == 'd' or withdraw(job) then
    cancel(job, 'r', 0)
  else
    return false
  end
  send_dirty_jobs()
  forget(job)
  remove_journal(job.id, call('HGET', 'journals', job.id))
  erase({ job.id })
  remember(job.id, (unpack_bytes('>I6', job.fixed)))
  apply('ZREM', 'expiry', { job.id })
  return true
end

return atomically(function()
  local changed, done = {}, 0
  preload(ids)
  for n, id in ipairs(ids) do
    if looks <= 0 then break end
    local job = find(id)
    if job and (not states or states[state_of(job)]) then
      local has_changed = actions[ARGV[3]](job, unpack(ARGV, 4))
      if has_changed == nil then break end
      if has_changed then
        changed[#changed + 1] = id
        unblock()
      end
    end
    done = n
  end
  local workers = workers_of(requested)
  for _, id in ipairs(requested) do
    if workers[id] then add(batch('SADD', 'cancels:' .. workers[id]), id) end
  end
  if ARGV[3] == 'delete' then unenrol(changed) end
  unblock_and_send()
  return { done, table.concat(changed) }
end)
