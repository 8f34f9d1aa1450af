-- How many jobs named tenants have, and which tenants a queue has.
--
-- The hashes `unfinished` and `running` count by subject, as `counts` does. `running` also has the sum for
-- each queue. `tenants:QUEUE` lists the tenants that have an unfinished job or a setting. `lapses` has
-- subjects by when pruning is to look at what is left of them.

local tenants = {}
on_first_use(tenants, function()
  -- The changes that are yet to be written, by hash and subject.
  ---@type table<string, table<string, integer>>
  local pending = { unfinished = {}, running = {} }

  -- What the ids of a tenant's jobs follow in `index`.
  ---@param tenant string
  ---@return string
  function tenants.prefix(tenant)
    return 't' .. tenant .. '\t'
  end

  ---@param subject string
  ---@return string queue
  ---@return string tenant Nothing if the subject is a queue.
  function tenants.parts(subject)
    return string.match(subject, '^([^\t]*)\t(.*)$')
  end

  ---@param name 'unfinished'|'running'
  ---@param queue string
  ---@param tenant string
  ---@param change integer
  function tenants.count(name, queue, tenant, change)
    if tenant == '' then return end
    local changes, subject = pending[name], queue .. '\t' .. tenant
    changes[subject] = (changes[subject] or 0) + change
    if name == 'running' then changes[queue] = (changes[queue] or 0) + change end
  end

  -- How many jobs of a subject are running. For a queue, those are its named tenants'.
  ---@param subject string
  ---@return number
  function tenants.running(subject)
    return read_count(call('HGET', 'running', subject)) + (pending.running[subject] or 0)
  end

  -- Lists a tenant, or not, as its jobs and settings say.
  ---@param subject string
  ---@param has_jobs boolean
  function tenants.list(subject, has_jobs)
    local queue, tenant = tenants.parts(subject)
    if has_jobs or next(settings(subject)) then
      add(batch('ZADD', 'tenants:' .. queue), '0', tenant)
    else
      add(batch('ZREM', 'tenants:' .. queue), tenant)
    end
  end

  -- Writes one sort of changes. Returns the subjects, and their old and new numbers.
  ---@param name 'unfinished'|'running'
  ---@return string[] subjects
  ---@return number[] old
  ---@return number[] new
  local function write(name)
    local changes, subjects, old, new, size = pending[name], {}, {}, {}, 0
    if not next(changes) then return subjects, old, new end
    for subject in pairs(changes) do subjects[size + 1], size = subject, size + 1 end
    pending[name] = {}
    -- Tenants that were served together mostly have the same value.
    local values, numbers = fetch_for_update(name, subjects), {}
    for n = 1, size do
      local value = values[n] or ''
      local number = numbers[value] or read_count(value)
      local sum = number + changes[subjects[n]]
      numbers[value], old[n], new[n] = number, number, sum > 0 and sum or 0
    end
    write_counts(name, subjects, new)
    return subjects, old, new
  end

  -- Writes the counts. A tenant that runs fewer jobs under a concurrency limit is opened by the next claim.
  function tenants.send()
    if not next(pending.unfinished) and not next(pending.running) then return end
    local freed, subjects, old, new = {}, write('unfinished')
    for n = 1, #subjects do
      if old[n] == 0 or new[n] == 0 then tenants.list(subjects[n], new[n] > 0) end
    end
    subjects, old, new = write('running')
    for n = 1, #subjects do
      if new[n] < old[n] then freed[#freed + 1] = subjects[n] end
    end
    preload_settings(freed)
    for _, subject in ipairs(freed) do
      local queue, tenant = tenants.parts(subject)
      if queue and (settings(subject).concurrency or settings(queue).tenant_concurrency) then
        woken[queue] = true
        local openings = 'openings:' .. queue
        if call('ZSCORE', openings, tenant) then add(batch('ZADD', openings), '0', tenant) end
      end
    end
    send_batches()
  end
end)

