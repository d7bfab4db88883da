data:
  aim:
    '0': 0.8
    '1': 0.8
    '10': 0.8
    '11': 0.8
    '12': 0.8
    '13': 0.8
    '14': 0.8
    '15': 0.8
    '16': 0.8
    '17': 0.8
    '18': 0.8
    '19': 0.8
    '2': 0.8
    '20': 0.8
    '21': 0.8
    '22': 0.8
    '23': 0.8
    '3': 0.8
    '4': 0.8
    '5': 0.8
    '6': 0.8
    '7': 0.8
    '8': 0.8
    '9': 0.8
  f:
    '0': 0.0625
    '1': 0.0625
    '10': 0.0256
    '11': 0.0256
    '12': 0.0576
    '13': 0.0576
    '14': 0.1024
    '15': 0.1024
    '16': null
    '17': null
    '18': 0.2401
    '19': 0.2401
    '2': 0.0289
    '20': 0.3249
    '21': 0.3249
    '22': null
    '23': null
    '3': 0.0289
    '4': 0.0081
    '5': 0.0081
    '6': 0.0
    '7': 0.0
    '8': 0.0064
    '9': 0.0064
  heat:
    '0': 0.05
    '1': 0.05
    '10': 1.84
    '11': 1.84
    '12': 0.54
    '13': 0.54
    '14': 1.24
    '15': 1.24
    '16': null
    '17': null
    '18': 0.79
    '19': 0.79
    '2': 0.26
    '20': 1.74
    '21': 1.74
    '22': null
    '23': null
    '3': 0.26
    '4': 0.84
    '5': 0.84
    '6': 0.3
    '7': 0.3
    '8': 0.76
    '9': 0.76
  mass:
    '0': 1
    '1': 1
    '10': 4
    '11': 4
    '12': 1
    '13': 1
    '14': 2
    '15': 2
    '16': 4
    '17': 4
    '18': 1
    '19': 1
    '2': 2
    '20': 2
    '21': 2
    '22': 4
    '23': 4
    '3': 2
    '4': 4
    '5': 4
    '6': 1
    '7': 1
    '8': 2
    '9': 2
  profile:
    '0': 1.0
    '1': 0.05
    '10': 1.0
    '11': 0.46
    '12': 1.0
    '13': 0.54
    '14': 1.0
    '15': 0.62
    '16': 0.0
    '17': 0.0
    '18': 1.0
    '19': 0.79
    '2': 1.0
    '20': 1.0
    '21': 0.87
    '22': 0.0
    '23': 0.0
    '3': 0.13
    '4': 1.0
    '5': 0.21
    '6': 1.0
    '7': 0.3
    '8': 1.0
    '9': 0.38
  x:
    '0': 0.05
    '1': 0.05
    '10': 0.46
    '11': 0.46
    '12': 0.54
    '13': 0.54
    '14': 0.62
    '15': 0.62
    '16': 0.7
    '17': 0.7
    '18': 0.79
    '19': 0.79
    '2': 0.13
    '20': 0.87
    '21': 0.87
    '22': 0.95
    '23': 0.95
    '3': 0.13
    '4': 0.21
    '5': 0.21
    '6': 0.3
    '7': 0.3
    '8': 0.38
    '9': 0.38
  xopt_error:
    '0': false
    '1': false
    '10': false
    '11': false
    '12': false
    '13': false
    '14': false
    '15': false
    '16': false
    '17': false
    '18': false
    '19': false
    '2': false
    '20': false
    '21': false
    '22': false
    '23': false
    '3': false
    '4': false
    '5': false
    '6': false
    '7': false
    '8': false
    '9': false
  xopt_runtime:
    '0': 1.1211e-05
    '1': 1.1211e-05
    '10': 8.82e-07
    '11': 8.82e-07
    '12': 7.72e-07
    '13': 7.72e-07
    '14': 2.395e-06
    '15': 2.395e-06
    '16': 1.943e-06
    '17': 1.943e-06
    '18': 1.443e-06
    '19': 1.443e-06
    '2': 1.393e-06
    '20': 9.21e-07
    '21': 9.21e-07
    '22': 9.22e-07
    '23': 9.22e-07
    '3': 1.393e-06
    '4': 1.803e-06
    '5': 1.803e-06
    '6': 1.082e-06
    '7': 1.082e-06
    '8': 1.192e-06
    '9': 1.192e-06
data_dump_file: null
evaluator:
  function: __main__.beam
  function_kwargs: {}
  max_workers: 1
  vectorized: false
generator:
  name: random
  returns_id: false
  supports_batch_generation: true
  supports_constraints: true
  supports_discrete_variables: true
  supports_multi_objective: true
  supports_single_objective: true
  vocs:
    constants:
      aim:
        dtype: null
        type: Constant
        value: 0.8
    constraints:
      heat:
        dtype: null
        type: LessThanConstraint
        value: 2.5
    objectives:
      f:
        dtype: null
        type: MinimizeObjective
    observables:
      profile:
        dtype: null
        type: Observable
    variables:
      mass:
        default_value: null
        dtype: null
        type: DiscreteVariable
        values:
        - 1
        - 2
        - 4
      x:
        default_value: null
        domain:
        - 0.0
        - 1.0
        dtype: null
        type: ContinuousVariable
serialize_inline: false
serialize_torch: false
stopping_condition: null
strict: true
xopt_dump_file: null
