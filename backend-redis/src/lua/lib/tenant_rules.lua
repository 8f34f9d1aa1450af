-- The rules that a check applies to tenants, their lanes and times to start by.

local tenant_rules = {}

-- The lanes that this script has found a job in.
---@type table<string, true>
local lanes_met = {}

-- Sees that a ready job's lane has a turn that will come, and is open or closed.
---@param job Job
---@param lane string
function tenant_rules.lane_of(job, lane)
  local queue = job.queue
  if lanes_met[queue .. '\t' .. lane] then return end
  lanes_met[queue .. '\t' .. lane] = true
  local value, _, priority, kind = call('HGET', 'turns:' .. queue, lane), lanes.parts(lane)
  local turn = lanes.read_turn(value)
  -- One claim can put a lane 1,000 rounds ahead.
  local will_come = turn and turn <= lanes.marks(queue, priority, kind).present + 2000 * ROUND
  if will_come and call('ZSCORE', 'open:' .. queue, lanes.entry(lane, value --[[@as string]])) then return end
  if will_come and call('ZSCORE', 'closed:' .. queue, lane) then return end
  report(job.id, 'it is ready, but its lane has no turn', function()
    lanes.remove(queue, lane, value)
    send_batches()
    lanes.start(queue, { lane })
    woken[queue] = true
  end)
end

-- Sees that the rule for `unfinished` will find a job's tenant. That rule then finds the right number.
---@param job Job
function tenant_rules.counted(job)
  local subject = job.queue .. '\t' .. job.tenant
  if job.stage ~= 'w' and job.stage ~= 'o' then return end
  if read_count(fetch_for_update('unfinished', { subject })[1]) > 0 then return end
  report(job.id, 'its tenant does not count it', function() write_counts('unfinished', { subject }, { 1 }) end)
end

-- For a job that is waiting, scheduled or ready.
---@param job Job
function tenant_rules.deadline_of(job)
  if not job.start_by or tonumber(call('ZSCORE', 'deadlines', job.id)) == job.start_by then return end
  report(job.id, 'it would not be cancelled at its time to start by', function() deadlines[job.id] = job.start_by end)
end

-- For a subject that has a setting or an unfinished job.
---@param subject string
function tenant_rules.listed(subject)
  local queue, tenant = tenants.parts(subject)
  if not queue then return end
  local about = 'tenant ' .. tenant .. ' of queue ' .. queue
  if not call('ZSCORE', 'tenants:' .. queue, tenant) then
    report(false, about .. ' is not listed', function() tenants.list(subject, true) end)
  end
  if settings(subject).held and not call('ZSCORE', 'lapses', subject) then
    report(false, 'the hold of ' .. about .. ' would never be pruned', function()
      apply('ZADD', 'lapses', { '0', subject })
    end)
  end
end

-- Compares `running` with what the workers hold, unless that is too much to read.
---@return boolean done
function tenant_rules.running()
  local MOST = 20000
  local total, held = call('HLEN', 'running'), {}
  if total == 0 and call('EXISTS', 'unfinished') == 0 or total > MOST then return true end
  for _, field in ipairs(call('HKEYS', 'running')) do held[field] = 0 end
  total = 0
  for _, worker in ipairs(places.all_workers()) do
    total = total + call('HLEN', 'held:' .. worker)
    if total > MOST then return true end
    for _, hold in ipairs(fetch('held:' .. worker, call('HKEYS', 'held:' .. worker))) do
      local subject = sub(hold or '', HOLD + 1)
      local queue = tenants.parts(subject)
      if queue then held[subject], held[queue] = (held[subject] or 0) + 1, (held[queue] or 0) + 1 end
    end
  end
  local subjects = {}
  for subject in pairs(held) do subjects[#subjects + 1] = subject end
  for n, value in ipairs(fetch_for_update('running', subjects)) do
    local subject, counted = subjects[n], read_count(value)
    if counted ~= held[subject] or counted == 0 then
      local queue, tenant = tenants.parts(subject)
      local about = queue and 'tenant ' .. tenant .. ' of queue ' .. queue or 'the named tenants of queue ' .. subject
      local problem = string.format('%d jobs count as running for %s, and %d are', counted, about, held[subject])
      report(false, problem, function() write_counts('running', { subject }, { held[subject] }) end)
    end
  end
  effort = effort - total / 4
  return true
end

rules.turns = { 'HSCAN', function(lane, value, task)
  local tenant = lanes.parts(lane)
  if not tenant or tenant == '' or not lanes.is_empty(task.subject, lane) then return end
  report(false, 'queue ' .. task.subject .. ' has a lane with no job', function()
    lanes.remove(task.subject, lane, value)
  end)
end }

rules.open = { 'ZSCAN', function(entry, _, task)
  local kind, priority, turn, tenant = string.match(entry, '^([^\t]*)\t(..)(........)(.+)$')
  if kind and call('HGET', 'turns:' .. task.subject, tenant .. '\t' .. priority .. kind) == turn then return end
  stray(false, 'queue ' .. task.subject .. " has a turn that is no lane's", 'ZREM', task.name, entry)
end }

rules.closed = { 'ZSCAN', function(lane, _, task)
  local queue, tenant = task.subject, lanes.parts(lane)
  if not tenant or call('HEXISTS', 'turns:' .. queue, lane) == 0 then
    return stray(false, 'queue ' .. queue .. ' has a closed lane that has no turn', 'ZREM', task.name, lane)
  end
  if limits_of(queue, tenant).paused or call('ZSCORE', 'openings:' .. queue, tenant) then return end
  if call('HEXISTS', 'turns:' .. queue, 'reopening') == 1 then return end
  report(false, 'tenant ' .. tenant .. ' of queue ' .. queue .. ' would stay closed for good', function()
    apply('ZADD', 'openings:' .. queue, { '0', tenant })
  end)
end }

rules.tenants = { 'ZSCAN', function(tenant, _, task)
  local subject = task.subject .. '\t' .. tenant
  if call('HEXISTS', 'unfinished', subject) + call('HEXISTS', 'queues', subject) > 0 then return end
  stray(false, 'queue ' .. task.subject .. ' lists a tenant that has no job or setting', 'ZREM', task.name, tenant)
end }

rules.unfinished = { 'HSCAN', function(subject)
  if not tenants.parts(subject) then
    return stray(false, "a count of unfinished jobs is no tenant's", 'HDEL', 'unfinished', subject)
  end
  tenant_rules.listed(subject)
  tasks[#tasks + 1] = { rule = 'tenant', name = subject }
end }

rules.deadlines = { 'ZSCAN', function(id)
  local job = find(id)
  if job and job.start_by and (job.stage == 'w' or select(2, places.locate(job))) then return end
  stray(id, 'it is to be cancelled when late, but is missing or does not wait', 'ZREM', 'deadlines', id)
end, preload }

