-- Writes about runs. In ARGV each list of them is a count and then three values for each write,
-- the first of which begins with the worker, the job and the exchange. See encode.rs.

-- Reads the list at ARGV[at], and adds to `stale` the jobs that are not held under their token.
-- Returns the rest, as their positions in ARGV and their ids, and the position after the list.
local function fence(at, stale)
  local after = at + 1 + 3 * ARGV[at]
  local groups, group_of = {}, {}
  for i = at + 1, after - 1, 3 do
    local worker, id = struct.unpack('c36c16', ARGV[i])
    local group = group_of[worker]
    if not group then
      group = { worker = worker, positions = {}, ids = {}, size = 0 }
      group_of[worker], groups[#groups + 1] = group, group
    end
    local size = group.size + 1
    group.positions[size], group.ids[size], group.size = i, id, size
  end

  local positions, ids, size, seen = {}, {}, 0, {}
  for _, group in ipairs(groups) do
    local holds = fetch('held:' .. group.worker, group.ids)
    for n, id in ipairs(group.ids) do
      local i = group.positions[n]
      if holds[n] and not seen[id] and sub(holds[n], 1, 8) == sub(ARGV[i], 53, 60) then
        size = size + 1
        positions[size], ids[size], seen[id] = i, id, true
      else
        stale[#stale + 1] = id
      end
    end
  end
  return positions, ids, after
end

local function save_checkpoints(at, stale)
  local positions, ids, after = fence(at, stale)
  local records = fetch_all('jobs', ids)
  for n, id in ipairs(ids) do
    local value, advanced = ARGV[positions[n] + 1], ARGV[positions[n] + 2]
    if value == '' then
      add(batch('HDEL', 'checkpoints'), id)
    else
      add(batch('HSET', 'checkpoints'), id, value)
    end
    if advanced == '1' then
      add(batch('HSET', 'jobs'), id, sub(records[n], 1, 27) .. '\0\0\0\0' .. sub(records[n], 32))
    end
  end
  return after
end

-- The only way into a final state. `rest` is the record from its tally on.
local function finalise(id, queue, rank, stage, rest, output, keep)
  add(batch('HSET', 'jobs'), id, rank .. stage .. stamp .. rest)
  add(batch('ZADD', 'expiry'), now + keep, id)
  if output ~= '' then add(batch('HSET', 'outputs'), id, output) end
  count('o', queue, -1)
  count(stage, queue, 1)
end

local function settle(at, stale)
  local positions, ids, after = fence(at, stale)
  local records = fetch_all('jobs', ids)
  for n, id in ipairs(ids) do
    local i, record = positions[n], records[n]
    local worker, _, step, suspect, span, tally = struct.unpack('>c36c24c1BI6c16', ARGV[i])
    local queue, kind, last = names(record)
    local rank, rest = sub(record, 1, 8), tally .. sub(record, 32, last) .. ARGV[i + 1]
    add(batch('HDEL', 'held:' .. worker), id)
    if step == 'r' or step == 's' then
      local due = now
      if step == 's' then
        due = math.min(now + span, LATEST)
        rank = struct.pack('>c2I6', rank, due)
      end
      local values, score, suffix = line(queue, suspect == 1 and kind .. SUSPECT or kind, due)
      add(values, score, rank .. id .. suffix)
      add(batch('HSET', 'jobs'), id, rank .. 'o' .. NO_TIME .. rest)
      woken[queue] = true
    else
      finalise(id, queue, rank, step, rest, ARGV[i + 2], span)
    end
  end
  return after
end

