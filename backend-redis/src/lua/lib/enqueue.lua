-- Stores new jobs. In ARGV they are groups that differ only in id and arguments. A group is its
-- priority, 'after' or 'at', a time, its record's queue, kind and options, a count, and whether it
-- has rules; if so, the values that `read_rules` names; and then each job's id and arguments.

local NO_TALLY = string.rep('\0', 16)

-- An empty value is one that is not set.
local function read_rules(at)
  return {
    unique = ARGV[at] ~= '' and ARGV[at] or nil,
    window = tonumber(ARGV[at + 1]),
    replace = tonumber(ARGV[at + 2]),
    key = ARGV[at + 3] ~= '' and ARGV[at + 3] or nil,
    limit = tonumber(ARGV[at + 4]),
    joined_parents = ARGV[at + 5],
    parents = split_ids(ARGV[at + 5]),
    keep_after_parent = tonumber(ARGV[at + 6]),
  }
end

-- The groups from ARGV[at] on, all their ids, and whether any has parents. A group has its own
-- position, those of its first and last id, and its rules.
local function read_groups(at)
  local groups, ids, total, has_parents = {}, {}, 0, false
  while at <= #ARGV do
    local rules = ARGV[at + 5] == '1' and read_rules(at + 6)
    local first = at + (rules and 13 or 6)
    local last = first + 2 * ARGV[at + 4] - 2
    groups[#groups + 1] = { at = at, first = first, last = last, rules = rules }
    has_parents = has_parents or rules and #rules.parents > 0
    for i = first, last, 2 do
      total = total + 1
      ids[total] = ARGV[i]
    end
    at = last + 2
  end
  return groups, ids, has_parents
end

-- The first parent of a new job that is neither stored nor earlier in this call.
local function unknown_parent(groups, stored)
  local earlier, n = {}, 0
  for _, group in ipairs(groups) do
    local unchecked = group.rules and group.rules.parents
    for i = group.first, group.last, 2 do
      n = n + 1
      if unchecked and not stored[n] then
        for _, id in ipairs(unchecked) do
          if not earlier[id] and not find(id) then return id end
        end
        unchecked = nil
      end
      earlier[ARGV[i]] = true
    end
  end
end

-- Stores one job that has rules. Returns the holder that it replaced, or was left out for.
local function add_ruled(id, args, record, rules)
  local holder, replaced = rules.unique and unique_holder(rules.unique), nil
  if holder and not rules.replace then return holder end
  if holder and find(holder) and withdraw(find(holder)) then
    cancel(find(holder), 'u' .. id, rules.replace)
    release()
    replaced = holder
  end

  local job = parse(id, record)
  job.stage, job.stored_stage, job.replaced = 'w', false, replaced
  job.unique, job.windowed = rules.unique, rules.window and true
  job.key, job.limit, job.keep_after_parent = rules.key, rules.limit, rules.keep_after_parent
  add(batch('HSET', 'args'), id, args)
  add(batch('ZADD', 'ids'), '0', id)
  if job.unique then take_unique(job, rules.window) end
  if job.key then add(batch('ZADD', 'index'), '0', key_prefix(job.key) .. id) end
  if rules.parents[1] then
    job.pending = #rules.parents
    add(batch('HSET', 'parents'), id, rules.joined_parents)
    preload(rules.parents)
  end
  local parent = cancelling_parent(job, rules.parents)
  if parent then cancel(job, 'p' .. parent, job.keep_after_parent) else admit(job, rules.parents) end
  return replaced
end

-- Stores a group that has no rules, whose jobs all share one record. `stored[n + 1]` is its first.
local function add_plain(group, record, due, stored, n)
  local queue, kind = names(record)
  local records, args, ids = batch('HSET', 'jobs'), batch('HSET', 'args'), batch('ZADD', 'ids')
  local rank, added, values, order, suffix = sub(record, 1, 8), 0
  for i = group.first, group.last, 2 do
    n = n + 1
    if not stored[n] then
      if added == 0 then values, order, suffix = destination(queue, kind, due) end
      local id = ARGV[i]
      add(records, id, record)
      add(args, id, ARGV[i + 1])
      add(ids, '0', id)
      add(values, order, rank .. id .. suffix)
      added = added + 1
    end
  end
  if added > 0 then
    count('o', queue, added)
    woken[queue] = true
  end
end

-- Stores the groups from ARGV[at] on. Returns an unknown parent, in which case nothing was written,
-- and the collisions, each as the job's id and the holder's, joined.
local function enqueue(at)
  local groups, ids, has_parents = read_groups(at)
  local stored = fetch('jobs', ids)
  local unknown = has_parents and unknown_parent(groups, stored)
  if unknown then return { unknown, '' } end

  local collisions, n = {}, 0
  for _, group in ipairs(groups) do
    at = group.at
    local due = resolve(ARGV[at + 1], ARGV[at + 2])
    local record = struct.pack('>c2I6', ARGV[at], due) .. 'o' .. NO_TIME .. NO_TALLY .. stamp .. ARGV[at + 3] .. '\0\0'
    if group.rules then
      for i = group.first, group.last, 2 do
        n = n + 1
        local id, holder = ARGV[i], nil
        if stored[n] then holder = find(id).replaced else holder = add_ruled(id, ARGV[i + 1], record, group.rules) end
        if holder then collisions[#collisions + 1] = id .. holder end
      end
    else
      add_plain(group, record, due, stored, n)
      n = n + (group.last - group.first) / 2 + 1
    end
  end
  commit()
  return { false, table.concat(collisions) }
end

