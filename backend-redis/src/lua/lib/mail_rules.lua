-- The rules that a check applies to marks, mailboxes, children and follow-ups.

local mail_rules = {}

-- For an unfinished child that its caller's end is to cancel.
---@param job Job
function mail_rules.child(job)
  local caller = find(job.caller)
  local score = tonumber(call('ZSCORE', own('children', job.caller), job.id .. job.report_name))
  local waits = score and score <= 0
  local life = waits and whole(-score, 1) or nil
  if caller and not FINAL[caller.stage] and not (waits and life ~= caller.life) then
    if waits and caller.has_children then return end
    report(job.id, 'its caller does not have it as a child', function() reports.tie(job, caller) end)
  elseif not (waits and call('ZSCORE', 'unblocks', 'a' .. job.caller .. (life or ''))) then
    report(job.id, 'its caller has ended or is not stored, but it was not cancelled', function()
      request_cancel(job, 'a' .. job.caller, job.keep_after_caller)
    end)
  end
end

---@param job Job
function mail_rules.job(job)
  if job.has_follow_up and not reports.read_follow_up(job) then
    report(job.id, 'its follow-up is missing or damaged', function()
      apply('HDEL', 'follow_ups', { job.id })
      job.has_follow_up = nil
      mark_dirty(job)
    end)
  end
  if job.mail and call('EXISTS', own('mail', job.id)) == 0 then
    report(job.id, 'its mailbox is missing', function()
      job.mail = nil
      mark_dirty(job)
    end)
  end
  if job.parked and mail.is_passed(job) then
    report(job.id, 'it is parked, but its marks are damaged or a message is beyond one', function() mail.wake(job) end)
  end
  if job.keep_after_caller and not FINAL[job.stage] and not is_requested(job) then mail_rules.child(job) end
end

-- Adds a job's own keys to the walk. This comes after `jobs`, whose mends may end a child that has lost its links.
---@param job Job
function mail_rules.walk(job)
  if job.mail then tasks[#tasks + 1] = { rule = 'mail', name = own('mail', job.id), subject = job.id } end
  if job.has_children then
    tasks[#tasks + 1] = { rule = 'children', name = own('children', job.id), subject = job.id }
  end
end

rules.marks = { 'HSCAN', function(id)
  local job = find(id)
  if not (job and job.parked) then stray(id, 'it has marks, but is missing or not parked', 'HDEL', 'marks', id) end
end, preload }

rules.children = { 'ZSCAN', function(member, _, task)
  local caller, id, name = task.subject, sub(member, 1, 16), sub(member, 17)
  if name == '' or call('HEXISTS', own('mail', caller), 'r' .. id) == 1 then
    return stray(caller, 'its list of children is damaged', 'ZREM', task.name, member)
  end
  local job = find(id)
  if not job or FINAL[job.stage] then
    report(id, 'it has ended or is not stored, but has not reported to its caller', function()
      if not job then return reports.deliver(caller, name, id .. 'x', '') end
      reports.deliver(caller, name, reports.of(job, call('HGET', 'outputs', id)))
      job.report_name, job.keep_after_caller = nil, nil
      mark_dirty(job)
    end)
  elseif not job.damage and not job.report_name then
    report(id, 'it would not report to its caller', function()
      job.caller, job.report_name = caller, name
      mark_dirty(job)
    end)
  end
end }

-- The position of a name's last message, given one that is too great.
---@param box Mailbox
---@param name string
---@param above number
---@return number
function mail_rules.last_position(box, name, above)
  local last = 0
  while above - last > 1 do
    local middle = math.floor((last + above) / 2)
    if mail_rules.has_slot(box, name, middle) then last = middle else above = middle end
  end
  return last
end

---@param box Mailbox
---@param name string
---@param position number
---@return boolean
function mail_rules.has_slot(box, name, position)
  local slot = name .. '\t' .. digits(position)
  return call('HEXISTS', box.key, 't' .. slot) + call('HEXISTS', box.key, 'o' .. slot) > 0
end

rules.mail = { 'HSCAN', function(field, _, task)
  local job, box = find(task.subject), mail.box(task.subject)
  local sort, name, digits_after = string.match(field, '^([cot])([^\t]+)\t?(%d*)$')
  if not job or not sort then return end
  local counted, position = mail.count(box, name), whole(digits_after, 1, 2 ^ 31)
  local right, text_field = math.max(counted, position or 0), 't' .. sub(field, 2)
  if sort == 'o' and call('HEXISTS', box.key, text_field) == 0 then
    report(job.id, 'one of its messages is missing', function() apply('HSET', box.key, { text_field, '' }) end)
  elseif sort == 'c' and counted > 0 and not mail_rules.has_slot(box, name, counted) then
    right = mail_rules.last_position(box, name, counted)
  end
  local number = box.numbers[name]
  local is_listed = sort ~= 'c' or number and call('HGET', box.key, 'n' .. digits(number)) == name
  if right == counted and is_listed then return end
  -- A check that does not mend would say this of each later message too.
  if position and not mends and mail_rules.has_slot(box, name, position + 1) then return end
  report(job.id, 'its mailbox has a wrong count of the messages named ' .. name, function()
    if not is_listed then box.numbers[name] = nil end
    mail.set_count(box, name, right)
    if job.parked and mail.is_passed(job, name) then mail.wake(job) end
  end)
end }

