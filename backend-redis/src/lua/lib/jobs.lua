-- Moves jobs. Writes gather in batches, so that a step costs a few commands however many jobs it
-- moves, and so that it has checked all it must before it changes anything.

-- The last millisecond of the year 9999.
local LATEST = 253402300799999
local NO_TIME, NO_COUNT = '\0\0\0\0\0\0', '\0\0\0\0'
-- The state that each stage stands for. The other stage is 'o', open: scheduled, ready or running.
local STATES = { w = 'waiting', c = 'completed', f = 'failed', x = 'cancelled' }
local FINAL = { c = true, f = true, x = true }
-- The byte of a record that is 1 if the job is never claimed ahead.
local NEVER_AHEAD = 38
local SUSPECT = '\tsuspect'
local unpack_bytes = struct.unpack
local stamp = struct.pack('>I6', now)

-- These are looked up for every job, so they are nested: joining two names costs far more.
---@type Batch[], table<BatchCommand, table<string, Batch>>
local batches, batch_for = {}, { HDEL = {}, HSET = {}, SADD = {}, ZADD = {}, ZREM = {} }
local count_changes, woken = { w = {}, o = {}, c = {}, f = {}, x = {} }, {}

-- The values that `send_batches` will give to `command` on a key, and whether the batch is new.
---@param command BatchCommand
---@param name string
---@return Batch values
---@return boolean new
local function batch(command, name)
  local values = batch_for[command][name]
  if values then return values, false end
  values = { command = command, name = name, size = 0 }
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
  local changes = count_changes[stage]
  changes[queue] = (changes[queue] or 0) + change
end

-- Sends the batches. Whatever reads a key that may have one calls this first.
local function send_batches()
  for n = 1, #batches do
    local values = batches[n]
    apply(values.command, values.name, values)
    batches[n], batch_for[values.command][values.name] = nil, nil
  end
end

-- Sends the batches, the counts and the wake-ups.
local function send_and_wake()
  send_batches()
  for stage, changes in pairs(count_changes) do
    for queue, change in pairs(changes) do
      if redis.call('HINCRBY', base .. 'counts', stage .. queue, change) == 0 then
        redis.call('HDEL', base .. 'counts', stage .. queue)
      end
      changes[queue] = nil
    end
  end
  for queue in pairs(woken) do
    redis.call('SPUBLISH', base .. 'wake:' .. queue, '')
    woken[queue] = nil
  end
end

-- The state of a job that is not open. A damaged stage is passed on, for the reader to refuse.
---@param stage string
---@return string
local function state_of(stage)
  return STATES[stage] or stage
end

-- A record's queue and kind, and the position of the last byte of its options.
---@param record string
---@return string queue
---@return string kind
---@return integer last
local function names(record)
  local queue, kind, options, at = unpack_bytes('>Bc0I2c0I4', record, 39)
  return queue, kind, at + options - 1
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
local STEM, AFTER_STEM = 11, string.rep('\255', 17)

-- The time that 'after' or 'at' and a number stand for.
---@param how string
---@param time Numeric
---@return number
local function resolve(how, time)
  return math.min(time + (how == 'after' and now or 0), LATEST)
end

-- A lane holds a queue's ready jobs of one kind, or its suspects of one kind, so that a claim never
-- looks at a job that it cannot take. A member is the job's rank, which is its record's first 8 bytes
-- (priority and due time), and then the id. All scores are 0, which makes the bytes decide the order.
---@param queue string
---@param lane string
---@return string
local function lane_name(queue, lane)
  return 'ready:' .. queue .. '\t' .. lane
end

-- A whole number as text. The server would otherwise print the same number again for each job.
---@type table<number, string>
local printed = {}
---@param number number
---@return string
local function digits(number)
  if not printed[number] then printed[number] = string.format('%.0f', number) end
  return printed[number]
end

-- Where a job that is due at `due` waits: a batch, a score, and what follows its rank and id.
---@param queue string
---@param lane string
---@param due number
---@return Batch values
---@return string order
---@return string suffix
local function destination(queue, lane, due)
  if due > now then return batch('ZADD', 'scheduled:' .. queue), digits(due), lane end
  local values, new = batch('ZADD', lane_name(queue, lane))
  if new then add(batch('SADD', 'lanes:' .. queue), lane) end
  return values, '0', ''
end

