-- Moves jobs. Writes gather in batches, so that a step costs a few commands however many jobs it
-- moves.

-- The last millisecond of the year 9999.
local LATEST = 253402300799999
local NO_TIME, NO_COUNT = '\0\0\0\0\0\0', '\0\0\0\0'
-- The state that each stage stands for. The other stage is 'o', open: scheduled, ready or running.
-- A job in stage 'd' was open, and has been set aside as damaged. It has not ended.
local STATES = { w = 'waiting', c = 'completed', f = 'failed', x = 'cancelled', d = 'failed' }
local FINAL = { c = true, f = true, x = true }
-- The byte of a record that is 1 if the job is never claimed ahead.
local NEVER_AHEAD = 38
local SUSPECT = '\tsuspect'
local unpack_bytes = struct.unpack
local stamp = struct.pack('>I6', now)

-- These are looked up for every job, so they are nested: joining two names costs far more.
---@type Batch[], table<WriteCommand, table<string, Batch>>
local batches, batch_for = {}, { HDEL = {}, HSET = {}, SADD = {}, ZADD = {}, ZREM = {} }
---@type table<string, table<string, integer>>, table<string, true>
local count_changes, woken = {}, {}

-- The values that `send_batches` will give to `command` on a key, and whether the batch is new.
---@param command WriteCommand
---@param name string
---@param before? string As for `apply`.
---@return Batch values
---@return boolean new
local function batch(command, name, before)
  local values = batch_for[command][name]
  if values then
    if values.before ~= before then values.before = nil end
    return values, false
  end
  -- The nils make room for one job's values, since a table is slow to grow.
  values = { nil, nil, command = command, name = name, before = before, size = 0 }
  batch_for[command][name] = values
  batches[#batches + 1] = values
  return values, true
end

-- Adds one value or a pair to a batch.
---@param values Batch
---@param first Value
---@param second? Value
local function add(values, first, second)
  local size = values.size
  values[size + 1], values[size + 2] = first, second
  values.size = size + (second and 2 or 1)
end

-- Adds a stretch of a list to a batch.
---@param values Batch
---@param list Value[]
---@param first integer
---@param last integer
local function add_all(values, list, first, last)
  local offset = values.size - first + 1
  for n = first, last do values[offset + n] = list[n] end
  values.size = offset + last
end

-- Changes how many jobs of a queue are in a stage.
---@param stage Stage
---@param queue string
---@param change integer
local function count(stage, queue, change)
  local changes = count_changes[stage] or {}
  count_changes[stage], changes[queue] = changes, (changes[queue] or 0) + change
end

-- Sends the batches. Whatever reads a key that may have one calls this first.
local function send_batches()
  for n = 1, #batches do
    local values = batches[n]
    apply(values.command, values.name, values, values.before)
    batches[n], batch_for[values.command][values.name] = nil, nil
  end
end

-- A value of `counts` or `slots` is a number, and then the microsecond at which it last changed. So
-- a check that finds the same value twice knows that the number stood still, whichever way the clock went.
local micros = time[1] * 1000000 + time[2]

-- The number in such a value, which is 0 if it is missing or damaged.
---@param value string|false
---@return number
local function read_count(value)
  return whole(string.match(value or '', '^(%d+) ?%d*$'), 0) or 0
end

-- Sets fields of `counts` or `slots` that came from `fetch_for_update`. Nothing is kept of a zero.
---@param name string
---@param fields string[]
---@param numbers number[]
local function write_counts(name, fields, numbers)
  local kept, zeros, values = {}, {}, {}
  for n = 1, #fields do
    local field, number = fields[n], numbers[n]
    if number > 0 then
      values[number] = values[number] or string.format('%d %d', number, micros)
      kept[#kept + 1], kept[#kept + 2] = field, values[number]
    else
      zeros[#zeros + 1] = field
    end
  end
  -- The server searches a hash of short values from its start for each field, until it has some hundreds. One
  -- long value makes it a hash table at once.
  if #kept > 64 then kept[2] = string.gsub(kept[2], ' ', ' ' .. string.rep('0', 64)) end
  apply('HSET', name, kept, NOTED)
  apply('HDEL', name, zeros, NOTED)
end

-- Sends the batches, the counts and the wake-ups.
local function send_and_wake()
  send_batches()
  local fields, numbers = {}, {}
  for stage, changes in pairs(count_changes) do
    for queue, change in pairs(changes) do fields[#fields + 1], numbers[#fields + 1] = stage .. queue, change end
    count_changes[stage] = nil
  end
  for n, value in ipairs(fetch_for_update('counts', fields)) do numbers[n] = numbers[n] + read_count(value) end
  write_counts('counts', fields, numbers)
  for queue in pairs(woken) do
    local channel = 'wake:' .. queue
    if not pcall(call, 'SPUBLISH', channel, '') then
      -- Workers poll a server that has no such command. A missing permission can be mended.
      local known, allowed = pcall(may_run, 'SPUBLISH', base .. channel, '')
      if known and not allowed then error('the user may not run SPUBLISH', 0) end
    end
    woken[queue] = nil
  end
end

-- Whether a record can be read. If so, also its rank, stage, end, tally, bytes 32 to 38, queue, kind,
-- options and links, and the position of its history.
---@param record string|false
---@return boolean readable
---@return any ...
local function parts_of(record)
  return pcall(unpack_bytes, '>c8c1c6c16c7Bc0I2c0I4c0I2c0', record)
end

-- A whole number as text. The server is slow to print a number, so the commands of plain jobs get text.
---@type table<number, string>
local printed = {}
---@param number number
---@return string
local function digits(number)
  if not printed[number] then printed[number] = string.format('%d', number) end
  return printed[number]
end

-- The first members of a sorted set whose scores are `by` or less, and those scores.
---@param name string
---@param by number
---@param limit number
---@return string[] members
---@return string[] scores
local function due_members(name, by, limit)
  local found = call('ZRANGE', name, '-inf', digits(by), 'BYSCORE', 'LIMIT', '0', digits(limit), 'WITHSCORES')
  local members, scores = {}, {}
  for n = 1, #found / 2 do members[n], scores[n] = found[2 * n - 1], found[2 * n] end
  return members, scores
end

---@param joined string
---@return string[]
local function split_ids(joined)
  local ids = {}
  for n = 1, #joined / 16 do ids[n] = sub(joined, 16 * n - 15, 16 * n) end
  return ids
end

-- Listings walk `ids`, whose members are ids joined, so that a bulk enqueue adds few. A member's ids
-- share a stem: their first 11 bytes, which up to 256 that one process made in a row have in common.
-- A child has a member of its own.
local STEM, AFTER_STEM = 11, string.rep('\255', 17)

-- The time that 'after' or 'at' and a number stand for.
---@param how string
---@param time Numeric
---@return number
local function resolve(how, time)
  return math.min(time + (how == 'after' and now or 0), LATEST)
end

-- A shelf holds a queue's ready jobs of one kind: those with no tenant or those of tenants, and of either
-- the suspects or the rest. So a claim never looks at a job that it cannot take. A member is the job's rank,
-- which is its record's first 8 bytes (priority and due time), and then the id; lanes.lua adds a tenant's name.
-- All scores are 0, which makes the bytes decide the order. The set `lanes:QUEUE` names a queue's shelves.
---@param queue string
---@param shelf string
---@return string
local function shelf_name(queue, shelf)
  return 'ready:' .. queue .. '\t' .. shelf
end

-- Where a job that is due at `due` waits: a batch, a score, and what follows its rank and id.
---@param queue string
---@param shelf string
---@param due number
---@return Batch values
---@return string order
---@return string suffix
local function destination(queue, shelf, due)
  if due > now then return batch('ZADD', 'scheduled:' .. queue, NEW), digits(due), shelf end
  local values, new = batch('ZADD', shelf_name(queue, shelf), NEW)
  if new then add(batch('SADD', 'lanes:' .. queue), shelf) end
  return values, '0', ''
end

