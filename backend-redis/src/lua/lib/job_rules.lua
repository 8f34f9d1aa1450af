-- The rules that a check applies to one job: that it is whole, and that it is where its stage says.

-- A script can have only 200 names at its top level, so these share one.
local job_rules = {}

-- Leaves an unblock, if none is on its way.
---@param id string
---@param problem string
---@param work string
function job_rules.require_unblock(id, problem, work)
  if not call('ZSCORE', 'unblocks', work) then report(id, problem, function() unblocks[#unblocks + 1] = work end) end
end

-- Adds a member to a sorted set whose scores are 0, if it is missing.
---@param job Job
---@param member string
function job_rules.require_indexed(job, member)
  if call('ZSCORE', 'index', member) then return end
  report(job.id, 'it is missing from the index', function() apply('ZADD', 'index', { '0', member }) end)
end

---@param job Job
function job_rules.listed(job)
  local stem = sub(job.id, 1, STEM)
  local members = job.caller and call('ZSCORE', 'ids', job.id) and { job.id }
    or call('ZRANGE', 'ids', '[' .. stem, '[' .. stem .. AFTER_STEM, 'BYLEX')
  effort = effort - #members / 20
  if not string.find(table.concat(members), job.id, 1, true) then
    report(job.id, 'it is missing from the list of ids', function() apply('ZADD', 'ids', { '0', job.id }) end)
  end
  if INDEXED[job.stage] then job_rules.require_indexed(job, job.stage .. job.id) end
end

-- Sees that the rule for `slots` will find a job's key, and the job under it. That rule then finds the
-- right number.
---@param job Job
function job_rules.keyed(job)
  job_rules.require_indexed(job, key_prefix(job.key) .. job.id)
  if (job.stage == 'o' or job.stage == 'd') and slots_taken(job.key) == 0 then
    report(job.id, 'its key does not count it', function() slots_taken(job.key, 1) end)
  end
end

-- The part that an unfinished job cannot run without, if one is missing.
---@param job Job
---@return string?
function job_rules.missing_part(job)
  local id = job.id
  if call('HEXISTS', 'args', id) == 0 then return 'its arguments are missing' end
  if not parents_of(job) then return PARENTS_LOST end
  local length = read_length(id, call('HGET', 'journals', id))
  if not length then return 'the length of its journal is damaged' end
  effort = effort - length / 4
  for number = 1, length do
    if call('HEXISTS', 'journals', id .. digits(number)) == 0 then return 'an entry of its journal is missing' end
  end
end

---@param job Job
function job_rules.fail(job)
  places.withdraw(job)
  apply('ZREM', 'expiry', { job.id })
  job.history, job.cause, job.damage, job.stateless = ARGV[1], nil, nil, nil
  finalise(job, 'f', ARGV[2] + 0)
end

-- Gives a job to a worker that exists only to be rescued.
---@param job Job
function job_rules.make_orphan(job)
  local subject = job.tenant == '' and job.queue or job.queue .. '\t' .. job.tenant
  if job.start_by then deadlines[job.id] = false end
  apply('HSET', 'held:' .. ARGV[3], { job.id, NO_COUNT .. NO_COUNT .. stamp .. subject })
  mark_stopping(ARGV[3])
  mark_gone(ARGV[3])
end

---@param job Job
---@param is_held fun(id: string): boolean
function job_rules.open(job, is_held)
  local _, place, key, _, lane = places.locate(job)
  local shelves, shelf = 'lanes:' .. job.queue, place and lanes.find(place, job.rank)
  if lane then tenant_rules.lane_of(job, lane) end
  if place then tenant_rules.deadline_of(job) end
  if not shelf and not is_held(job.id) then
    report(job.id, 'it is neither in its queue nor held by a worker', function() job_rules.make_orphan(job) end)
  elseif shelf and key == shelf_name(job.queue, shelf) and call('SMISMEMBER', shelves, shelf)[1] == 0 then
    report(job.id, "its kind is missing from its queue's list", function() apply('SADD', shelves, { shelf }) end)
  end
end

---@param job Job
function job_rules.parents(job)
  local parents, waits, untied = split_ids(parents_of(job) or ''), 0, false
  effort = effort - #parents
  preload(parents)
  for _, id in ipairs(parents) do
    local score, parent = tonumber(call('ZSCORE', own('dependants', id), job.id)), find(id)
    if score and score <= 0 then
      local life, pending = whole(-score, 1), job.pending
      local subject = id .. (life or '')
      -- Format 1 allowed the delete of a completed parent that was still telling its dependants.
      local completed = parent and parent.stage == 'c' and life == parent.life
        or not parent and call('ZSCORE', 'unblocks', 'c' .. subject)
      local unblock = (completed and 'c' or 'x') .. subject
      if not parent or FINAL[parent.stage] or life ~= parent.life then
        job_rules.require_unblock(job.id, 'it waits for a parent that has ended or is not stored', unblock)
        if job.stage ~= 'w' or job.pending ~= pending then return end
      end
      waits, untied = waits + 1, untied or parent and not parent.awaited
    end
  end
  if waits == job.pending and not untied then return end
  report(job.id, 'it and its parents disagree on what it waits for', function()
    local cancelling = cancelling_parent(job, parents)
    if cancelling then cancel(job, 'p' .. cancelling, job.keep_after_parent) else admit(job, parents) end
  end)
end

---@param job Job
---@return nil
function job_rules.line(job)
  local key = job.key
  if not key or not call('ZSCORE', 'line:' .. key, job.id) then
    return report(job.id, 'it is waiting, but for no parent and in no line', function() join_line(job) end)
  end
  local first = find(call('ZRANGE', 'line:' .. key, 0, 0)[1])
  if slots_taken(key) < (first == job and job.limit or 1) then
    job_rules.require_unblock(job.id, 'its line stands still, though its key has room', 'k' .. key)
  end
end

-- Whether a final job that is not in `expiry` may be pinned, or about to be unpinned. It has the
-- benefit of any doubt, since it may have very many dependants.
---@param job Job
---@return boolean
function job_rules.may_be_pinned(job)
  if not job.awaited then return false end
  local dependants = call('ZRANGE', own('dependants', job.id), 0, 49)
  effort = effort - #dependants
  preload(dependants)
  for _, id in ipairs(dependants) do
    if grip(find(id)) >= grip_needed(job) and call('ZSCORE', own('pinned', id), job.id) then return true end
  end
  return #dependants == 50 or call('EXISTS', 'unpinning') == 1
end

---@param job Job
---@param is_held fun(id: string): boolean
---@return nil
function job_rules.check(job, is_held)
  job_rules.listed(job)
  local ended = FINAL[job.stage] and not job.stateless
  local damage = job.damage or not ended and job_rules.missing_part(job)
  if damage and ended then
    report(job.id, damage, function() mark_dirty(job) end)
  elseif damage then
    return report(job.id, damage, not (job.stage == 'o' and is_held(job.id)) and function() job_rules.fail(job) end)
  end
  mail_rules.job(job)
  if job.stage == 'w' then tenant_rules.deadline_of(job) end
  if job.stage == 'o' then
    job_rules.open(job, is_held)
  elseif is_in_line(job) then
    job_rules.line(job)
  elseif job.stage == 'w' then
    job_rules.parents(job)
  elseif not call('ZSCORE', 'expiry', job.id) and not job_rules.may_be_pinned(job) then
    report(job.id, 'it has ended, and would never be pruned', function()
      apply('ZADD', 'expiry', { digits(now + ARGV[2]), job.id })
    end)
  end
end

