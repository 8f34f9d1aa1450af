-- What a check finds. Its ARGV begin with the history of a job that it fails, which is empty unless it
-- may mend, and how long such a job is kept.
local mends, findings = ARGV[1] ~= '', {}

-- How much more this script may do. One is about a member looked at.
local effort = 2000

-- Notes damage, and mends it if that is both allowed and possible.
---@param id string|false The job that it is about.
---@param problem string
---@param mend? function|false
local function report(id, problem, mend)
  findings[#findings + 1] = { id and #id == 16 and id, problem, mends and mend and 1 or 0 }
  if not (mends and mend) then return end
  mend()
  unblock_and_send()
  effort = effort - 5
end

