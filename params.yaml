# The annotations, read by `sgg prepare`.
data:
  # demo, scenes, vg150, vrd, visual-genome, gqa, open-images, coco, psg or label-studio.
  format: demo
  # The annotations' file or folder. The demo has none.
  source: null
  # The photos' folder; null looks beside the source.
  images: null
  # Keep only the images whose photo exists.
  partial: false
  # Whether boxes refer to the photo after its EXIF rotation: apply, ignore, or auto for the format's own rule.
  exif: auto
  # The share of training images that become the validation split, where the source has none.
  val_fraction: 0.1
  # The same for the test split.
  test_fraction: 0.1
  # Keep this many of the training split's most frequent classes; null keeps all (150 for visual-genome).
  top_classes: null
  # The same for predicates (50 for visual-genome).
  top_predicates: null
  # Predicates to leave out.
  exclude_predicates: []
  # Leave out the images with more boxes than this; null refuses an image with more than 1,000.
  max_boxes: null
  # Refuse boxes that look to be in another layout or on another scale.
  check_boxes: true
  # How many pictures the demo generates.
  demo_images: 1000
  # The seed of those pictures.
  demo_seed: 0

# Stage 1, `sgg extract`. With neither a detector nor a backbone, no photo is read.
extract:
  # Supplies boxes: detectron2:CONFIG, hf:NAME, maskrcnn:FILE, coco:FILE, scenes:FILE, module:Class or null.
  detector: null
  # The weight file of a detectron2: detector, or of your own network.
  weights: null
  # The detector's class names in its own order, where it has none.
  classes: []
  # Supplies features: hf:NAME, maps:FOLDER, module:Class, or null for the detector's own.
  backbone: hf:facebook/dinov2-small
  # [annotated] serves PredCls and SGCls; add detected for SGDet.
  boxes: [annotated]
  # The input's short side in pixels; null is the model's own.
  size: null
  # A union box is averaged over grid x grid cells, from 1 to 7.
  grid: 2
  # How features are stored: int8 or float16.
  dtype: int8
  # auto computes in 16 bits where the hardware has it and the first photos agree with float32.
  precision: auto
  # The most detections that an image keeps.
  detections: 80
  # The score that a detection must exceed.
  min_score: 0.01
  # The IoU above which an R-CNN's detection suppresses a weaker one of its class.
  nms: 0.3
  # Unordered pairs of detections that a validation or test image keeps.
  eval_pairs: 2048
  # The same for a training image, chosen by its annotations; null treats it as any other, as folds need.
  train_pairs: 512
  # The numcodecs compressor of new parts: zstd, blosc, gzip or null.
  compressor: null
  # The most images in a part: one Dask task, and the most that an interruption loses.
  part_size: 256
  # Where the stores are kept: a folder or an s3:// URL.
  cache: cache

# Stage 2, `sgg stats`.
stats:
  # Where word embeddings come from: a text encoder, hf:NAME, or a text file, glove:FILE.
  words: hf:sentence-transformers/all-MiniLM-L6-v2
  # Corrects which class a detector's class stands for, such as {tv: monitor, bench: null}.
  class_map: {}
  # The most pairs of each predicate that K-means clusters into codewords.
  samples: 256
  # Seeds that sample and K-means.
  seed: 0

# Stage 3, `sgg train`. Each head, module, debiasing method and loss has a section of its own here.
train:
  # predcls (boxes and labels are given), sgcls (boxes are) or sgdet (neither is).
  task: predcls
  # The relation head, or your own module:Class. Built in: mlp, freq, product, imp, motifs, transformer, grcnn, bgnn,
  # vtranse, msdn, vctree, kern, gsm, mem, gps-net, sha, squat, penet.
  head: mlp
  # Modules that go with the head, or your own module:Class. Built in: lam, lcm, eem, scene, transfer, calibration.
  modules: []
  # Debiasing methods, or your own module:Class. Built in: ietrans, bls, reweight, gcl, cogtree, tde, logit-adjust.
  debias: []
  # The predicate loss, or your own module:Class. Built in: cross-entropy, multi-label, focal.
  loss: multi-label
  # Add the log of each class pair's predicate frequencies to the logits. The freq head always does.
  frequency_bias: false
  # With that bias, also train the logits before it. false is as in the papers, where only tde has this loss.
  context_loss: true
  # A finished run, by its name or its folder, whose weights training starts from.
  init: null
  # Outside PredCls, object labels are learned here or kept from the detector.
  labels: learned
  # The width of object and pair vectors.
  width: 128
  # The width of the object classifier, outside PredCls.
  object_width: 512
  # Dropout on the encoder's object vectors, and in the object classifier.
  dropout: 0.2
  # A factor on the noise that training adds to the inputs. It fades as the data grows.
  noise: 1.0
  # Passes over the training split, each followed by validation and a checkpoint.
  epochs: 10
  # Train for this many optimiser steps instead; null follows epochs.
  steps: null
  # Images in a step.
  batch_size: 16
  # The most ordered pairs that an image gives to a step.
  pairs: 1024
  # The most of those that annotated pairs may take.
  positive_share: 0.25
  # The share of an image's unrelated pairs in a step, which weigh for all of them; null follows the head.
  background: null
  # adamw, or sgd with momentum 0.9.
  optimizer: adamw
  # The peak rate, used as written at any batch size; null is 0.004, or 0.0002 with init.
  learning_rate: null
  # Applied to matrices, not to biases or norms; null falls as the steps grow, and is 0.0001 with sgd or init.
  weight_decay: null
  # The share of the steps over which the rate rises.
  warmup: 0.05
  # The rate after the warm-up: cosine or constant.
  schedule: cosine
  # The largest gradient norm.
  clip: 5.0
  # Factors on the losses, by their names in curves.csv, such as {object: 0.5}.
  loss_weights: {}
  # auto trains in bfloat16 where the hardware has it. Evaluation is always in float32.
  precision: auto
  # The validation metric that picks the checkpoint, or null for the last; vrd/R@50 is under VRD's protocol.
  select: null
  # Seeds the weights, dropout and sampling.
  seed: 0

  # The default head: one hidden layer on each pair.
  mlp:
    # The layer's width, as a multiple of train.width.
    expansion: 2

  # He et al.'s baseline: subject x union x object, beside their relative position.
  product:
    # The width of the relative spatial feature.
    spatial_width: 256

  # Iterative message passing between a GRU for the objects and one for the pairs.
  imp:
    # Rounds of messages.
    iterations: 3

  # Neural Motifs: bidirectional LSTMs over an image's objects, from right to left.
  motifs:
    # Layers of the object context.
    object_layers: 1
    # Layers of the edge context.
    edge_layers: 1
    # Dropout on the label decoder's state.
    dropout: 0.2

  # Attention over an image's objects, for their labels and then for their relations.
  transformer:
    # Attention heads.
    heads: 8
    # Dropout on each sub-layer's output.
    dropout: 0.1
    # Normalise before each sub-layer, as LANDMARK's equations do; false normalises after it, as the toolkits do.
    norm_first: true
    # Layers of the object context.
    object_layers: 4
    # Layers of the edge context.
    edge_layers: 2

  # Graph R-CNN: an attentional graph network on objects and pairs.
  grcnn:
    # Rounds of messages, with shared weights.
    steps: 2
    # Attention heads.
    heads: 4
    # The pairs of an image that its relation proposal network keeps (256 in the paper); null keeps all.
    proposals: null

  # BGNN: message passing that each pair's estimated confidence gates.
  bgnn:
    # Confidence estimates, each followed by message passing from the start.
    rounds: 3
    # Exchanges in a round.
    steps: 3
    # The share of the first epoch in which only the confidence and the classifier learn.
    warmup: 0.4

  # VTransE: a predicate is the translation between its subject and its object.
  vtranse:
    # true is the paper's translation alone, without the toolkits' spatial gate and union feature.
    pure: false

  # MSDN: gated messages between objects and pairs.
  msdn:
    # Exchanges, with shared weights.
    steps: 2

  # VCTree: tree LSTMs over a tree that joins the objects which look related.
  vctree:
    # Dropout on the label decoder's state.
    dropout: 0.2

  # KERN: gated graph networks whose edges are the training split's statistics.
  kern:
    # Rounds of messages, with shared weights.
    steps: 3
    # The width of a node. Each pair has one for each predicate, so this sets the cost.
    node_width: 32
    # Outside PredCls, refine the labels by the classes' co-occurrence.
    object_graph: true

  # After Qi et al.: a translation between subject and object, and graph self-attention for the whole scene.
  gsm:
    # Attention heads.
    heads: 8

  # After Wang et al.: iterative message passing, with a spatial memory of objects and one of relations.
  mem:
    # Rounds that use the memories, after a first one without.
    rounds: 2
    # The depth of each memory.
    channels: 16

  # GPS-Net: direction-aware messages, a loss by each object's priority, and a softened, gated prior.
  gps-net:
    # Outside PredCls, objects in many relations count more in the loss on labels.
    node_priority: true
    # Add the class pair's softened prior to the logits, as far as the pair asks for it.
    gated_prior: true

  # Stacked hybrid attention: the Transformer head with one stream for the looks and one for the labels.
  sha:
    # Attention heads.
    heads: 8
    # Dropout on each sub-layer's output.
    dropout: 0.1
    # Normalise before each sub-layer, as LANDMARK's equations do; false normalises after it, as the toolkits do.
    norm_first: true
    # Layers of the object context.
    object_layers: 4
    # Layers of the edge context.
    edge_layers: 2

  # SQUAT: attention between the objects and those pairs that look related.
  squat:
    # Layers of quad attention.
    layers: 3
    # Attention heads.
    heads: 4
    # Dropout on each sub-layer's output.
    dropout: 0.1
    # The share of an image's pairs that are updated.
    rho: 0.7
    # The share that are attended to.
    beta: 0.7
    # The most pairs of an image in either share. Attention grows with their square.
    most_edges: 64
    # The share of the first epoch in which attention is left out, while the selection learns.
    warmup: 0.2

  # PE-Net: a pair is classified by its cosine to prototypes, which come from the predicates' words.
  penet:
    # true is REACT: a linear layer joins the subject and the object.
    react: false
    # Dropout in its layers.
    dropout: 0.2
    # The least squared distance between two prototypes.
    apart: 7.0
    # How much nearer a pair should be to its own prototype than to the ten nearest others.
    near: 1.0

  # LAM: the two labels choose the channels of the union feature.
  lam:
    # Channels between its two convolutions.
    width: 256
    # The gate's last step: relu as in the reference, or twice a sigmoid.
    activation: relu

  # LCM: a Transformer over an image's labels and boxes, added to its objects.
  lcm:
    # Attention heads.
    heads: 8
    # Dropout on each sub-layer's output.
    dropout: 0.1
    # Normalise before each sub-layer, as LANDMARK's equations do; false normalises after it, as the toolkits do.
    norm_first: true
    # null follows train.width; the paper has 512.
    width: null
    # Encoder layers.
    layers: 4

  # EEM: an offset on the logits, from the two labels and boxes, that learns the joint prior.
  eem:
    # The joint prior's share in its target (Eq. 16); null follows the paper: 0.7, or 0.3 with train.debias.
    mu: 0.7
    # null follows train.width; the paper's code has 1024.
    width: null

  # Each object takes as much of the whole image's feature as it asks for.
  scene:
    # A class weighs frequency ** -beta in the scene's multi-label loss; 0 weighs all alike.
    beta: 0.5

  # Each pair borrows from one codeword for each predicate, as far as a coarse classifier believes in it.
  transfer:
    # Codewords start at the means of the clusters of `sgg stats`, at those of the predicates, or as noise.
    start: kmeans
    # M of Eq. 5; null takes the median distance to a wrong codeword at the start.
    margin: null
    # The share of the first epoch before the codewords start.
    warmup: 0.5
    # The pairs of a step that enter Eq. 5: related ones first, then others at random.
    pairs: 128

  # Scale each pair's vector by a coarse classifier's confidence.
  calibration:
    # The constant of Eq. 10.
    alpha: 10.0
    # Whether confidence in the background counts; it is near 1 for most pairs.
    background: false

  # IETrans: a plain model moves relations to more informative predicates, and labels unannotated pairs.
  ietrans:
    # The share of the relations with a more general predicate that each triple takes.
    internal: 0.7
    # The share of the unannotated, overlapping pairs that get a predicate, the most likely related first.
    external: 1.0
    # No pair is added with a predicate in this top share.
    frequent: 0.3

  # Bi-level sampling: images with rare predicates come more often, without their frequent ones.
  bls:
    # Predicates with a smaller share of the relations are repeated.
    threshold: 0.1
    # The strength of the dropping; 0 only repeats images.
    drop: 0.9
    # A dropped relation is ignored, or trained as background as the reference does on annotated boxes.
    dropped: ignored

  # Weigh each predicate's loss by its rarity.
  reweight:
    # A predicate weighs frequency ** -power.
    power: 0.5

  # Group collaborative learning: classifiers on balanced samples of ever more predicates, with distillation.
  gcl:
    # A group ends where a predicate is this many times rarer than its first.
    ratio: 4.0
    # No group ends at a smaller share of the relations than this.
    floor: 0.0005

  # CogTree: a class-balanced loss, and one down a tree of the predicates that a plain model confuses.
  cogtree:
    # A predicate with n relations weighs (1 - beta) / (1 - beta ** n).
    beta: 0.999

  # At test time, subtract what the model says of the mean object and pair vectors.
  tde:
    # true is sgg's own, milder form: the frequency bias stays, and so does each pair's chance of being related.
    keep_priors: false

  # At test time, shift each predicate's logit against its frequency.
  logit-adjust:
    # The shift is tau * log(frequency).
    tau: 0.5

  # The focal loss: cross-entropy times (1 - p) ** gamma.
  focal:
    # 0 gives the plain cross-entropy.
    gamma: 2.0

# `sgg eval`.
eval:
  # The K of each recall.
  ks: [20, 50, 100]
  # The N of LANDMARK's Top-N recall.
  top_n: [1, 5]
  # A JSON list of zero-shot [subject, object, predicate] triples; null derives them from the training split.
  zero_shot: null
  # offsets scores with the modules' offsets alone, such as EEM's.
  logits: all
  # The most images in a batch. It changes no prediction.
  batch_size: 64

# `sgg fit-detector`, which trains a Detectron2 R-CNN on the training split.
detector:
  # A Detectron2 config file, a model zoo name, or tiny for a small R-18 that trains on a CPU.
  config: COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml
  # A weight file to fine-tune; null trains from scratch.
  weights: null
  # Optimiser steps.
  steps: 90000
  # Images in a step.
  batch_size: 16
  # The peak learning rate.
  learning_rate: 0.02
  # Seeds the weights and the order of images.
  seed: 0
  # Further Detectron2 settings, such as {INPUT: {MIN_SIZE_TEST: 600}}.
  options: {}

# Where extraction, statistics and studies run.
dask:
  # A Dask scheduler's address; null uses this machine.
  scheduler: null
  # The cells that a study runs at once on this machine; null fills its cores and GPUs, as far as memory allows.
  workers: null

# auto, cpu, cuda or cuda:N.
device: auto

# A run keeps so many GB of features on the device, or streams them; null is 1, or half of a GPU's free memory.
memory: null

# false computes with torch's plain operators alone, which is slower and rounds differently.
fast_paths: true
