-- New jobs. In ARGV they come in groups that differ only in id, arguments and tenant. A group is its
-- priority, 'after' or 'at', a time, its record from byte 38 to the links, a count, and its sort. Sort 0 has
-- nothing more. Sort 1 has 'after' or 'at' and a time to start by, and the jobs' tenants, each followed by a
-- tab. Sort 2 has those and the values that `read_rules` names. Then come each job's id and arguments.

local NO_TALLY = string.rep('\0', 16)

-- An empty value is one that is not set.
---@param at integer
---@return Rules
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
    max_wait = tonumber(ARGV[at + 7]),
    caller = ARGV[at + 8] ~= '' and ARGV[at + 8] or nil,
    report_name = ARGV[at + 9] ~= '' and ARGV[at + 9] or nil,
    keep_after_caller = tonumber(ARGV[at + 10]),
    follow_up = ARGV[at + 11] ~= '' and ARGV[at + 11] or nil,
  }
end

-- The groups from ARGV[at] on, all their ids, and whether any has parents. A group has its own
-- position, how many jobs come before it, the positions of its first and last id, and its rules.
---@param at integer
---@return Group[] groups
---@return string[] ids
---@return boolean has_parents
local function read_groups(at)
  local groups, ids, total, has_parents = {}, {}, 0, false
  while at <= #ARGV do
    local rules = ARGV[at + 5] == '2' and read_rules(at + 9)
    local first = at + (rules and 21 or ARGV[at + 5] == '1' and 9 or 6)
    local last = first + 2 * ARGV[at + 4] - 2
    groups[#groups + 1] = { at = at, before = total, first = first, last = last, rules = rules }
    has_parents = has_parents or rules and #rules.parents > 0
    for i = first, last, 2 do
      total = total + 1
      ids[total] = ARGV[i]
    end
    at = last + 2
  end
  return groups, ids, has_parents
end

-- The record of a group's jobs before any links, and their due time.
---@param group Group
---@return string record
---@return number due
local function new_record(group)
  local priority, how, time, names = unpack(ARGV, group.at, group.at + 3)
  local due = resolve(how, time)
  return struct.pack('>c2I6', priority, due) .. 'o' .. NO_TIME .. NO_TALLY .. stamp .. names .. '\0\0', due
end

-- Adds ids to those that listings walk.
---@param ids string[]
local function enrol(ids)
  local members, first, stem = batch('ZADD', 'ids', NEW), 1, sub(ids[1], 1, STEM)
  for n = 1, #ids do
    local next_stem = ids[n + 1] and sub(ids[n + 1], 1, STEM)
    if next_stem ~= stem then
      add(members, '0', table.concat(ids, '', first, n))
      first, stem = n + 1, next_stem
    end
  end
end

-- For each id: its record if it is stored, '' if it was removed and is still remembered, or false.
---@param ids string[]
---@return Fetched
local function already_stored(ids)
  local records = fetch_for_update('jobs', ids)
  if call('EXISTS', 'removed') == 0 then return records end
  local stored = {}
  for n, remembered in ipairs(fetch('removed', ids, 'ZMSCORE')) do stored[n] = records[n] or remembered and '' end
  return stored
end

-- Stores a group of sort 0, whose jobs all share one record. `stored` is what
-- `already_stored` says of the call's jobs.
---@param group Group
---@param stored Fetched
local function add_plain(group, stored)
  local record, due = new_record(group)
  local queue, kind = unpack_bytes('>Bc0I2c0', record, NEVER_AHEAD + 1)
  local rank, records, args = sub(record, 1, 8), batch('HSET', 'jobs', NOTED), batch('HSET', 'args', NEW)
  ---@diagnostic disable-next-line: unbalanced-assignments
  local ids, added, n, members, order, suffix = {}, 0, group.before
  for i = group.first, group.last, 2 do
    n = n + 1
    if not stored[n] then
      if added == 0 then members, order, suffix = destination(queue, kind, due) end
      -- This is most of a bulk enqueue's time in Lua, so it fills the batches without `add`.
      local id, at = ARGV[i], 2 * added + 1
      local r, a, p = records.size + at, args.size + at, members.size + at
      records[r], records[r + 1] = id, record
      args[a], args[a + 1] = id, ARGV[i + 1]
      members[p], members[p + 1] = order, rank .. id .. suffix
      added = added + 1
      ids[added] = id
    end
  end
  if added == 0 then return end
  for _, values in ipairs({ records, args, members }) do values.size = values.size + 2 * added end
  enrol(ids)
  count('o', queue, added)
  woken[queue] = true
end

