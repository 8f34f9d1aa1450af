-- ARGV is groups of jobs that differ only in id and arguments. A group is its priority, 'after' or
-- 'at', a time, the record from byte 38 on, a count, and each job's id and arguments.
local groups, ids, total, at = {}, {}, 0, 1
while at <= #ARGV do
  groups[#groups + 1] = at
  local after = at + 5 + 2 * ARGV[at + 4]
  for i = at + 5, after - 1, 2 do
    total = total + 1
    ids[total] = ARGV[i]
  end
  at = after
end

local stored, n = fetch('jobs', ids), 0
local records, args = batch('HSET', 'jobs'), batch('HSET', 'args')
local NO_TALLY = string.rep('\0', 16)
for _, at in ipairs(groups) do
  local due = math.min(ARGV[at + 2] + (ARGV[at + 1] == 'after' and now or 0), LATEST)
  local rank = struct.pack('>c2I6', ARGV[at], due)
  local record = rank .. 'o' .. NO_TIME .. NO_TALLY .. stamp .. ARGV[at + 3]
  local queue, kind = names(record)
  local added, values, order, suffix = 0
  for i = at + 5, at + 4 + 2 * ARGV[at + 4], 2 do
    n = n + 1
    if not stored[n] then
      if added == 0 then values, order, suffix = line(queue, kind, due) end
      local id = ARGV[i]
      add(records, id, record)
      add(args, id, ARGV[i + 1])
      add(values, order, rank .. id .. suffix)
      added = added + 1
    end
  end
  if added > 0 then
    count('o', queue, added)
    woken[queue] = true
  end
end
flush()
