-- Takes one step of a check. ARGV: the two of findings.lua; a new worker's id, for orphans; and what the
-- last step left of the walk, which is empty at first.
--
-- Returns the findings; the tallies, for recount.lua; and what is left of the walk, if anything.

-- Each rule and its key. What comes later relies on the mends of what comes earlier. Above all, a mend
-- of `jobs` may let a job past its key, so the keys' counts must be right by then.
local WALK = {
  { 'leases' }, { 'gone' }, { 'queues' }, { 'counts' }, { 'keyed', 'jobs' }, { 'slots' }, { 'unfinished' }, { 'jobs' },
  { 'running' }, { 'index' }, { 'deadlines' }, { 'expiry' }, { 'unique' }, { 'schedules' }, { 'schedules', 'ticks' },
  { 'texts', 'args' }, { 'texts', 'outputs' }, { 'texts', 'follow_ups' }, { 'marks' },
  { 'texts', 'parents' }, { 'texts', 'journals' }, { 'tallies', 'counts' }, { 'ids' },
}

-- `scan` and the functions of ADVANCE each do a small part of a task, and say whether that was the last.

---@param task Task
---@return boolean
local function scan(task)
  local command, look, prepare = unpack(rules[task.rule])
  local has_texts = task.rule == 'texts' or task.rule == 'mail'
  local page = call(command, task.name, task.cursor or '0', 'COUNT', has_texts and 10 or 100)
  local members, values, step = {}, {}, command == 'SSCAN' and 1 or 2
  for n = 1, #page[2] / step do members[n], values[n] = page[2][(n - 1) * step + 1], page[2][n * step] end
  if prepare then prepare(members) end
  for n, member in ipairs(members) do
    look(member, values[n], task)
    effort = effort - 1 - #values[n] / 4096
  end
  task.cursor = page[1]
  return page[1] == '0'
end

-- Counts some of the jobs that follow a prefix in `index`. At the end it compares that with the task's field of
-- a hash, and calls `wrong` if they differ.
---@param task Task
---@param prefix string
---@param hash string
---@param counts fun(job: Job): boolean
---@param wrong fun(counted: number, seen: integer)
---@return boolean
local function count_indexed(task, prefix, hash, counts, wrong)
  local ids, PAGE = {}, 200
  local from, to = '(' .. (task.cursor or prefix), '[' .. prefix .. AFTER_STEM
  local members = call('ZRANGE', 'index', from, to, 'BYLEX', 'LIMIT', 0, PAGE)
  for n, member in ipairs(members) do ids[n] = sub(member, #prefix + 1) end
  preload(ids)
  local seen, value = task.seen or 0, fetch_for_update(hash, { task.name })[1]
  for _, id in ipairs(ids) do
    local job = find(id)
    if job and counts(job) then seen = seen + 1 end
  end
  local at_once = not task.cursor
  if at_once then task.before = value end
  task.cursor, task.seen, effort = members[#members], seen, effort - #members
  if #members == PAGE then return false end

  local counted = read_count(value)
  if (counted ~= seen or value and counted == 0) and (at_once or value and value == task.before) then
    wrong(counted, seen)
  end
  return true
end

-- Counts the jobs of a key that are in progress.
---@param task Task
---@return boolean
local function count_key(task)
  local key = task.name
  return count_indexed(task, key_prefix(key), 'slots', function(job)
    return job.key == key and (job.stage == 'o' or job.stage == 'd')
  end, function(taken, seen)
    report(false, string.format('key %s counts %d jobs in progress, and has %d', key, taken, seen), function()
      slots_taken(key, seen - taken)
      unblocks[#unblocks + 1] = 'k' .. key
    end)
  end)
end

-- Counts the unfinished jobs of a tenant in one queue.
---@param task Task
---@return boolean
local function count_tenant(task)
  local queue, tenant = tenants.parts(task.name)
  return count_indexed(task, tenants.prefix(tenant), 'unfinished', function(job)
    return job.queue == queue and job.tenant == tenant and (job.stage == 'o' or job.stage == 'w')
  end, function(counted, seen)
    local problem = 'tenant %s of queue %s counts %d unfinished jobs, and has %d'
    report(false, string.format(problem, tenant, queue, counted, seen), function()
      write_counts('unfinished', { task.name }, { seen })
      tenants.list(task.name, seen > 0)
    end)
  end)
end

-- Tallies the jobs that share the next stem, or a page of them if they are many. Unlike a scan, this order meets
-- no job twice.
---@param task Task
---@return boolean
local function tally_stem(task)
  local first = call('ZRANGE', 'ids', task.cursor and '(' .. task.cursor or '-', '+', 'BYLEX', 'LIMIT', 0, 1)[1]
  if not first then return true end
  local stem, ids, met, PAGE = sub(first, 1, STEM), {}, {}, 1000
  local last = stem .. AFTER_STEM
  local members = #first >= 16 and call('ZRANGE', 'ids', '[' .. first, '[' .. last, 'BYLEX', 'LIMIT', 0, PAGE) or {}
  task.cursor = members[PAGE] or members[1] and last or first
  for _, member in ipairs(members[1] and members or { first }) do
    if #member % 16 ~= 0 or member == '' then stray(false, 'the list of ids is damaged', 'ZREM', 'ids', member) end
    for _, id in ipairs(#member % 16 == 0 and split_ids(member) or {}) do
      if not met[id] then ids[#ids + 1], met[id] = id, true end
    end
  end
  preload(ids)
  for _, id in ipairs(ids) do
    local job = find(id)
    if not job then
      report(id, 'it is in the list of ids, but is not stored', function()
        unenrol({ id })
        forget_dependants(id)
        discard(own('mail', id))
        if call('EXISTS', own('pinned', id)) == 1 then apply('SADD', 'unpinning', { id }) end
      end)
    elseif job.stored_stage then
      tally(job.stage .. job.queue, id)
      mail_rules.walk(job)
    end
  end
  effort = effort - #ids / 2
  return false
end

local ADVANCE = { key = count_key, tenant = count_tenant, running = tenant_rules.running, ids = tally_stem }

return atomically(function()
  if ARGV[4] ~= '' then tasks = cmsgpack.unpack(ARGV[4]) end
  for n = 1, ARGV[4] == '' and #WALK or 0 do
    local rule, name = unpack(WALK[#WALK + 1 - n])
    tasks[n] = { rule = rule, name = name or rule }
  end
  while tasks[1] and effort > 0 do
    local at = #tasks
    local task = tasks[at]
    if (ADVANCE[task.rule] or scan)(task) then table.remove(tasks, at) end
    effort = effort - 1
  end
  local rows = {}
  for _, row in pairs(tallies) do rows[#rows + 1] = row end
  return { findings, rows, tasks[1] and cmsgpack.pack(tasks) or false }
end)
end)() -- See nest.lua.
