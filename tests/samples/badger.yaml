additional_variables: []
badger_version: null
constraint_formulas: {}
creation_ts: null
critical_constraint_names:
- loss
data:
  QUAD:1:
    '0': -0.5
    '1': 0.0
    '2': 0.5
  intensity:
    '0': 0.75
    '1': 1.0
    '2': 0.75
  live:
    '0': 1
    '1': 1
    '2': 1
  loss:
    '0': 0.5
    '1': 0.0
    '2': 0.5
  timestamp:
    '0': 1798228290.389494
    '1': 1798228290.394571
    '2': 1798228290.395256
  xopt_error:
    '0': false
    '1': false
    '2': false
  xopt_runtime:
    '0': 0.000945461
    '1': 0.005070816
    '2': 0.000659475
data_dump_file: null
description: null
environment:
  interface: null
  name: line
  strength: 0.5
formulas: {}
generator:
  name: random
  returns_id: false
  supports_batch_generation: true
  supports_constraints: true
  supports_discrete_variables: true
  supports_multi_objective: true
  supports_single_objective: true
  vocs:
    constants: {}
    constraints:
      loss:
        dtype: null
        type: LessThanConstraint
        value: 0.9
    objectives:
      intensity:
        dtype: null
        type: MaximizeObjective
    observables: {}
    variables:
      QUAD:1:
        default_value: null
        domain:
        - -1.0
        - 1.0
        dtype: null
        type: ContinuousVariable
id: null
initial_point_actions: null
initial_points: null
name: tune
observable_formulas: {}
relative_to_current: false
script: null
stopping_condition: null
tags: null
vrange_hard_limit: {}
vrange_limit_options: null
xopt_dump_file: null
xopt_version: null
