-- ARGV: the ids, joined; states; an action and its values. Returns how many of the ids it got
-- through, and those that changed, joined.
local ids, states, actions = split_ids(ARGV[1]), read_states(ARGV[2]), {}

---@param job Job
---@param keep string
---@return boolean changed
function actions.cancel(job, keep)
  return request_cancel(job, 'r', keep + 0)
end

-- Whether a job's end has dependants or children yet to be told, or a stored unblock. Either belongs to that
-- end, so those that wait for the next must wait for another life.
---@param job Job
---@param set string
---@param sort string The first letter of that set's unblock.
---@return boolean
local function is_still_telling(job, set, sort)
  local untold = waiting_for(job.life)
  return call('ZCOUNT', own(set, job.id), untold, untold) > 0
    or call('ZSCORE', 'unblocks', sort .. job.id .. (job.life or '')) ~= false
end

---@param job Job
---@param entry? string
---@return boolean changed
function actions.retry(job, entry)
  if job.stage ~= 'f' and job.stage ~= 'x' then return false end
  if job.start_by and job.start_by <= now then return false end
  -- No worker would take a job that has lost its kind, and none may run one without its parents.
  local joined = parents_of(job)
  if job.kind == '' or not joined then return false end
  local id, takes_unique = job.id, job.unique and not job.windowed
  if takes_unique and uniques.holder(job.unique) then return false end
  local parents = split_ids(joined)
  looks = looks - #parents
  preload(parents)
  if cancelling_parent(job, parents) then return false end

  if takes_unique then uniques.take(job) end
  if job.awaited and is_still_telling(job, 'dependants', 'x')
    or job.has_children and is_still_telling(job, 'children', 'a') then
    job.life = (job.life or 0) + 1
  end
  local length = entry and read_length(id, call('HGET', 'journals', id))
  if entry and length then write_entry(id, length + 1, entry) end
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
  local pending, place = places.withdraw(job)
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
  elseif job.stage == 'd' or places.withdraw(job) then
    job.cause = nil
    finalise(job, 'x', 0)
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

-- Where each job's new values are in ARGV. After the action come each one's id, and then its priority, queue,
-- options and arguments as a record has them. One that is empty stays as it is.
---@type table<string, integer>
local edits = {}
for at = 4, ARGV[3] == 'edit' and #ARGV or 0, 5 do edits[ARGV[at]] = at + 1 end

---@param job Job
---@return boolean changed
function actions.edit(job)
  if not edits[job.id] or job.damage or job.stage == 'c' then return false end
  local at = edits[job.id]
  local priority, queue, options, args = ARGV[at], ARGV[at + 1], ARGV[at + 2], ARGV[at + 3]
  local was_ready = state_of(job) == 'ready'
  local pending, place = places.withdraw(job)
  if not pending and not FINAL[job.stage] then return false end
  local start, _, label, old_options = unpack_bytes('>c7Bc0I2c0I4c0', job.fixed)
  queue, options = queue ~= '' and queue or job.queue, options ~= '' and options or old_options
  -- The counts must follow the stage that is stored.
  send_dirty_jobs()
  for name, change in pairs(queue ~= job.queue and { [job.queue] = -1, [queue] = 1 } or {}) do
    count(job.stage, name, change)
    if pending then tenants.count('unfinished', name, job.tenant, change) end
  end
  job.fixed = struct.pack('>c7Bc0I2c0I4c0', start, #queue, queue, #label, label, #options, options)
  job.queue, job.rank = queue, priority .. sub(job.rank, #priority + 1)
  if args ~= '' then apply('HSET', 'args', { job.id, sub(args, 2) }) end
  if place then put_in_queue(job, place, was_ready and now) end
  mark_dirty(job)
  return true
end

return atomically(function()
  local changed, done = {}, 0
  preload(ids)
  for n, id in ipairs(ids) do
    if looks <= 0 or copy_room <= 0 then break end
    local job = find(id)
    if job and (not states or states[state_of(job)]) then
      local has_changed = actions[ARGV[3]](job, ARGV[4], ARGV[5])
      if has_changed == nil then break end
      if has_changed then
        changed[#changed + 1] = id
        unblock()
      end
    end
    done = n
  end
  if ARGV[3] == 'delete' then unenrol(changed) end
  unblock_and_send()
  return { done, table.concat(changed) }
end)
