-- ARGV: how long to keep them, and a limit. Returns how many late jobs it ended, and how many it left to
-- another script.
local ids = due_members('deadlines', now, ARGV[2] + 0)
if not ids[1] then return { 0, 0 } end

return atomically(function()
  local late = {}
  preload(ids)
  for _, id in ipairs(ids) do
    local job = find(id)
    if job and job.start_by and job.start_by <= now and (job.stage == 'w' or select(2, places.locate(job))) then
      late[#late + 1] = job
    else
      -- Only damage leaves such a member, which must not keep others out of reach.
      deadlines[id] = job and job.start_by and job.start_by > now and job.start_by or false
    end
  end
  local done = 0
  for n, job in ipairs(late) do
    if copy_room <= 0 then break end
    if places.withdraw(job) then
      cancel(job, 'l', ARGV[1] + 0)
      unblock()
    end
    done = n
  end
  unblock_and_send()
  return { done, #late - done }
end)
