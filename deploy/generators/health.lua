local status = obj.status or {}
local annotations = obj.metadata.annotations or {}

local function health(code, message)
  return {status = code, message = message or ""}
end

local function condition(name)
  for _, each in ipairs(status.conditions or {}) do
    if each.type == name then return each end
  end
  return {}
end

-- Editing one of these annotations makes no new generation, so the status repeats them.
local function isSwitch(key)
  if obj.kind ~= "RoleBasedGroup" then return obj.kind == "RoleBasedGroupSet" and CONTROLS[key] end
  for _, prefix in ipairs(FEATURE_PREFIXES) do
    -- Argo CD gives scripts no string library. "0" is the character after "/".
    if key >= prefix .. "/" and key < prefix .. "0" then return true end
  end
  return CONTROLS[key]
end

local function isObserved()
  local seen = status.observedSwitches or {}
  for key, value in pairs(annotations) do
    if isSwitch(key) and seen[key] ~= value then return false end
  end
  for key in pairs(seen) do
    if annotations[key] == nil then return false end
  end
  return status.observedGeneration == obj.metadata.generation
end

if obj.kind == "ClusterEngineRuntimeProfile" then return health("Healthy") end
if obj.kind == "Surge" then
  local ends = {Completed = "Healthy", Undone = "Healthy", Refused = "Degraded"}
  return health(ends[status.phase or ""] or "Progressing", status.message)
end

local ready, stalled = condition("Ready"), condition("Stalled")
local available, rollout = condition("Available"), condition("RollingUpdateInProgress")
local isRolling = rollout.status == "True"
local isPaused = isRolling and (rollout.reason == "Paused" or annotations["understudy.dev/paused"] == "true")

if not isObserved() then return health("Progressing", "Waiting for Understudy to see the change") end
if ready.reason == "Suspended" or status.phase == "Paused" then return health("Suspended", ready.message) end
-- It is written apart from the rest, so it may still be about the spec that was just corrected.
if stalled.status == "True" and stalled.observedGeneration == obj.metadata.generation then
  return health("Degraded", stalled.message)
end
-- Degraded fails a sync, so not while the role is being replaced. A rollout that fails stalls.
if available.reason == "RoleDown" and (isPaused or ready.reason ~= "RolloutInProgress") then
  return health("Degraded", available.message)
end
if isPaused then return health("Suspended", "The rollout is paused") end
if ready.status == "True" then return health("Healthy", ready.message) end
if status.phase == "Completed" or status.phase == "Failed" then return health("Degraded", ready.message) end
return health("Progressing", ready.message)
