-- Writes about runs. In ARGV each list of them is a count and then four values for each group of
-- writes that are alike: one that begins with the worker and the exchange, the jobs' ids joined,
-- and two more. See encode.rs.

-- Reads the list at ARGV[at], and adds to `stale` the jobs that are not held under their token.
-- Returns the rest, as their groups' positions in ARGV, their ids and their holds by id, and the
-- position after the list. With `ends`, those jobs stop being held.
---@param at integer
---@param stale string[]
---@param ends? boolean
---@return integer[] positions
---@return string[] ids
---@return table<string, string> holds
---@return integer after
local function fence(at, stale, ends)
  local after = at + 1 + 4 * ARGV[at]
  local owners, owner_named, worker = {}, {}, ''
  for i = at + 1, after - 1, 4 do
    local joined = ARGV[i + 1]
    if i == at + 1 or ARGV[i] ~= ARGV[i - 4] then worker = sub(ARGV[i], 1, 36) end
    local owner = owner_named[worker]
    if not owner then
      owner = { held = 'held:' .. worker, positions = {}, ids = {}, size = 0 }
      owner_named[worker], owners[#owners + 1] = owner, owner
    end
    local n, positions, ids = owner.size, owner.positions, owner.ids
    for last = 16, #joined, 16 do
      n = n + 1
      positions[n], ids[n] = i, sub(joined, last - 15, last)
    end
    owner.size = n
  end

  local positions, ids, size, seen = {}, {}, 0, {}
  for _, owner in ipairs(owners) do
    local holds, first = fetch_for_update(owner.held, owner.ids), size + 1
    ---@type string, string, table<string, boolean>
    local head, token, owned = '', '', {}
    for n = 1, owner.size do
      local id, i = owner.ids[n], owner.positions[n]
      if ARGV[i] ~= head then head, token, owned = ARGV[i], sub(ARGV[i], 37, 44), {} end
      local hold = holds[n] or ''
      if not owned[hold] then owned[hold] = sub(hold, 1, 8) == token end
      if owned[hold] and not seen[id] then
        size = size + 1
        positions[size], ids[size], seen[id] = i, id, hold
      else
        stale[#stale + 1] = id
      end
    end
    if ends then add_all(batch('HDEL', owner.held, NOTED), ids, first, size) end
  end
  return positions, ids, seen, after
end

-- The job of a write that has passed the fence. If its record is missing or damaged, the write is
-- stale after all.
---@param id string
---@param record string|false
---@param i integer
---@param hold string
---@param stale string[]
---@param spare? table
---@return Job?
local function running_job(id, record, i, hold, stale, spare)
  -- An earlier settlement may have changed it: that of its child, or of its caller.
  local job = record and (loaded[id] or parse(id, record, spare))
  if job and job.stage == 'o' then return job end
  stale[#stale + 1] = id
  drop_hold(sub(ARGV[i], 1, 36), id, hold)
end

---@param at integer
---@param stale string[]
---@return integer after
local function add_entries(at, stale)
  if ARGV[at] == '0' then return at + 1 end
  local positions, ids, holds, after = fence(at, stale)
  local records, lengths = fetch_for_update('jobs', ids), fetch('journals', ids)
  for n, id in ipairs(ids) do
    local job = running_job(id, records[n], positions[n], holds[id], stale)
    if job then
      local text, replaces, advanced = ARGV[positions[n] + 2], unpack_bytes('BB', ARGV[positions[n] + 3])
      -- A length that is damaged stays so, or the journal would pass for whole.
      local length = read_length(id, lengths[n])
      if replaces == 1 or length then write_entry(id, replaces == 1 and 1 or length + 1, text) end
      if replaces == 1 then remove_entries(id, 2, length or 0) end
      if advanced == 1 and sub(job.tally, 13) ~= NO_COUNT then
        job.tally = sub(job.tally, 1, 12) .. NO_COUNT
        mark_dirty(job)
      end
    end
  end
  return after
end

-- Gives back the room that some of a tenant's jobs took while they ran.
---@param queue string
---@param tenant string
---@param jobs integer
local function free_room(queue, tenant, jobs)
  if tenant ~= '' then tenants.count('running', queue, tenant, -jobs) end
  if settings(queue).concurrency or tenant == '' and limits_of(queue, '').concurrency then woken[queue] = true end
end

-- Applies the group of settlements at ARGV[i] to a job.
---@param job Job
---@param i integer
local function settle_one(job, i)
  local id, step, suspect, span, tally = job.id, unpack_bytes('>c1BI6c16', ARGV[i], 45)
  job.tally, job.history = tally, ARGV[i + 2]
  if is_requested(job) then apply('SREM', 'cancels:' .. sub(ARGV[i], 1, 36), { id }) end
  free_room(job.queue, job.tenant, 1)
  if job.parked then mail.drop_marks(job) end
  -- A job that was replaced must not fail, since that would invite a retry of what is out of date.
  if step == 'c' or step == 'f' and (not job.cause or job.cause == 'r' or sub(job.cause, 1, 1) == 'a') then
    if ARGV[i + 3] ~= '' then add(batch('HSET', 'outputs', NEW), id, ARGV[i + 3]) end
    job.cause = nil
    finalise(job, step, span, ARGV[i + 3])
  elseif job.cause then
    finalise(job, 'x', job.keep_after_cancel or span)
  else
    if step == 's' then set_due(job, resolve('after', span)) end
    if step == 'p' then mail.park(job, resolve('at', span), ARGV[i + 3]) end
    put_in_queue(job, place_of(job, suspect == 1), step == 'r' and now)
    deadlines[id] = job.start_by
  end
end

-- A record's tail without its history. Nothing if it is damaged or has links.
---@param bytes string
---@return Tail?
local function read_tail(bytes)
  local readable, queue, label, _, links, after = pcall(unpack_bytes, '>xBc0I2c0I4c0I2c0', bytes)
  if not readable or links ~= '' then return nil end
  local _, tenant = read_label(label)
  return { queue = queue, tenant = tenant, bytes = sub(bytes, 1, after - 1), jobs = 0 }
end

-- Completes jobs as `settle_one` would, but without parsing each. It stops before one that ends otherwise, is not
-- open, has links or may have changed, and returns that one's place.
---@param positions integer[]
---@param ids string[]
---@param stored Fetched
---@param first integer
---@return integer
local function complete_plain(positions, ids, stored, first)
  local records, expiry = batch('HSET', 'jobs', NOTED), batch('ZADD', 'expiry', NEW)
  local outputs = batch('HSET', 'outputs', NEW)
  ---@type integer, string, string, string, string, string
  local i, ending, middle, expires, history, output = 0, '', '', '', '', ''
  -- Records mostly differ only in their times, which are in the head, or their tenants, which are in the tail.
  -- The ids are in order, so equal heads come in a row. Each tail, from byte 38 on, is read once.
  ---@type table<string, Tail>, string|false|nil, string, string?, string|false, Tail
  local tails, old, new, start, head, tail = {}, nil, '', nil, false, nil -- luacheck: ignore 331
  local n = first
  while ids[n] do
    local id = ids[n]
    if positions[n] ~= i then
      i = positions[n]
      if ARGV[i] ~= ending then
        local step, _, span, tally = unpack_bytes('>c1BI6c16', ARGV[i], 45)
        if step ~= 'c' then break end
        ending, middle, expires, start, old = ARGV[i], 'c' .. stamp .. tally, digits(now + span), nil, nil
      end
      if ARGV[i + 2] ~= history then history, old = ARGV[i + 2], nil end
      output = ARGV[i + 3]
    end
    if stored[n] ~= old or loaded[id] then
      old = not loaded[id] and stored[n]
      local front, bytes = sub(old or '', 1, NEVER_AHEAD - 1), sub(old or '', NEVER_AHEAD)
      if front ~= start then
        start, head = front, string.byte(front, 9) == OPEN and sub(front, 1, 8) .. middle .. sub(front, 32)
      end
      tail = head and (tails[bytes] or read_tail(bytes)) --[[@as Tail]]
      if not tail then break end
      tails[bytes], new = tail, head .. tail.bytes .. history
    end
    local at = 2 * (n - first) + 1
    local r, e = records.size + at, expiry.size + at
    records[r], records[r + 1], expiry[e], expiry[e + 1] = id, new, expires, id
    if output ~= '' then add(outputs, id, output) end
    tail.jobs, n = tail.jobs + 1, n + 1
  end
  records.size, expiry.size = records.size + 2 * (n - first), expiry.size + 2 * (n - first)
  local queues = {}
  for _, done in pairs(tails) do
    queues[done.queue] = (queues[done.queue] or 0) + done.jobs
    if done.tenant ~= '' then tenants.count('unfinished', done.queue, done.tenant, -done.jobs) end
    free_room(done.queue, done.tenant, done.jobs)
  end
  for queue, jobs in pairs(queues) do
    count('o', queue, -jobs)
    count('c', queue, jobs)
  end
  return n
end

-- Settles the jobs that have links, and first reads all their keys at once.
---@param jobs Job[]
---@param positions integer[]
local function settle_linked(jobs, positions)
  local keys, unique_keys = {}, {}
  for _, job in ipairs(jobs) do keys[#keys + 1], unique_keys[#unique_keys + 1] = job.key, job.unique end
  preload_slots(keys)
  if unique_keys[1] then uniques.preload(unique_keys) end
  for n, job in ipairs(jobs) do settle_one(job, positions[n]) end
end

---@param at integer
---@param stale string[]
---@return integer after
local function settle(at, stale)
  if ARGV[at] == '0' then return at + 1 end
  local positions, ids, holds, after = fence(at, stale, true)
  local records = fetch_for_update('jobs', ids)
  -- Jobs with no links share one table, for speed. It counts as dirty so that `mark_dirty` does not keep it.
  local spare, linked, linked_positions, n = { dirty = true }, {}, {}, 1
  while ids[n] do
    local job = running_job(ids[n], records[n], positions[n], holds[ids[n]], stale, spare)
    if job == spare then
      settle_one(spare, positions[n])
      batch_record(spare)
    elseif job then
      linked[#linked + 1], linked_positions[#linked + 1] = job, positions[n]
    end
    spare.parked, n = nil, n + 1
    if job == spare and spare.stage == 'c' and ids[n] then n = complete_plain(positions, ids, records, n) end
  end
  if linked[1] then settle_linked(linked, linked_positions) end
  unblock()
  return after
end

