# What compare.py runs. `paper` holds the published dev scores, `against` the row that a result is compared with,
# and `seeds` how often it is run. The first experiment's seeds give the noise.
model-1: {recipe: downstream-tasks/model-1.yaml, about: baseline, paper: [0.472, 0.779, 0.357], seeds: 3}
model-2: {recipe: downstream-tasks/model-2.yaml, about: "cosine, layer-wise decay", paper: [0.510, 0.746, 0.431], against: model-1}
model-3: {recipe: downstream-tasks/model-3.yaml, about: SimCSE, paper: [0.509, 0.740, 0.378], against: model-1}
model-4: {recipe: downstream-tasks/model-4.yaml, about: SICK, paper: [0.512, 0.750, 0.372], against: model-1}
model-5: {recipe: downstream-tasks/model-5.yaml, about: deeper heads, paper: [0.507, 0.755, 0.346], against: model-1}
model-6: {recipe: downstream-tasks/model-6.yaml, about: loss weights, paper: [0.504, 0.727, 0.377], against: model-1}
model-7: {recipe: downstream-tasks/model-7.yaml, about: 2 + 5, paper: [0.511, 0.748, 0.420], against: model-1}
model-8: {recipe: downstream-tasks/model-8.yaml, about: 2 + 3 + 5 + 6, paper: [0.500, 0.753, 0.462], against: model-1}
model-9: {recipe: downstream-tasks/model-9.yaml, about: "8, less weight on SST", paper: [0.500, 0.764, 0.406], against: model-1}
model-10: {recipe: downstream-tasks/model-10.yaml, about: "2 + 4 + 6, deeper Quora head", paper: [0.509, 0.745, 0.506], against: model-1}
lessons-final: {recipe: lessons-from-roberta/final.yaml, about: the second paper's final model, paper: [0.503, 0.758, 0.397], against: model-1}
default: {recipe: course, about: our `course` recipe, against: model-1}
default-mixed: {recipe: default-plus/mixed.yaml, about: all tasks in each step, against: default}
default-pcgrad: {recipe: default-plus/pcgrad.yaml, about: "the same, with PCGrad", against: default-mixed}
default-simcse: {recipe: default-plus/simcse.yaml, about: with SimCSE, against: default}
default-mlm: {recipe: default-plus/mlm.yaml, about: with MLM first, against: default}
sst-frozen: {recipe: lessons-from-roberta/sst-frozen.yaml, about: SST alone, paper: [0.390]}
cfimdb-frozen: {recipe: lessons-from-roberta/cfimdb-frozen.yaml, about: CFIMDB alone, paper: [0.780]}
sst-finetuned: {recipe: lessons-from-roberta/sst-finetuned.yaml, about: SST alone, paper: [0.515]}
cfimdb-finetuned: {recipe: lessons-from-roberta/cfimdb-finetuned.yaml, about: CFIMDB alone, paper: [0.966]}
