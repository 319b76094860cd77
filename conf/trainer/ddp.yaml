defaults:
  - auto
  - _self_

strategy: ddp
