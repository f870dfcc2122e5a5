title: Debiasing the default head on VRD
variants:
  - {name: mlp}
  - {name: logit-adjust, set: {train.debias: [logit-adjust]}}
  - {name: bls, set: {train.debias: [bls]}}
  - {name: reweight, set: {train.debias: [reweight]}}
  - {name: tde, set: {train.debias: [tde]}}
  - {name: tde keeping priors, set: {train.debias: [tde], train.tde.keep_priors: true}}
  - {name: bias, set: {train.frequency_bias: true}}
  - {name: bias and tde, set: {train.frequency_bias: true, train.debias: [tde]}}
seeds: 2
