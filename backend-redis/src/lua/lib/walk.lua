-- What the rules of a check share.

-- What is left of the walk, of which the last comes first. A rule may add to it.
---@type Task[]
local tasks = {}

-- Reports a member that must go.
---@param id string|false
---@param problem string
---@param command WriteCommand
---@param name string
---@param member string
local function stray(id, problem, command, name, member)
  report(id, problem, function() apply(command, name, { member }) end)
end

-- Each has the command that scans the key, and a function that gets a member, its value and the task.
---@type table<string, Rule>
local rules = {}

