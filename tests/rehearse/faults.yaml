# Paddle's known faults, by their names in the catalog. On a trainer of the example script, each line of
# `fails` must raise that fault, and `works`, which follows its way round, must not.
global_shuffle:
  fails: ['new().global_shuffle(fleet, 2)', 'new().global_shuffle(fleet.fleet, 2)']
  works: data = old(); data.global_shuffle(fleet, 2); assert data.get_shuffle_data_size() == lines
data_size:
  fails: ['new().get_memory_data_size(fleet)', 'new().get_shuffle_data_size(fleet)', 'old().get_memory_data_size(fleet)']
  works: assert fleet.util.all_reduce(new().get_memory_data_size()) == lines
hdfs_listing:
  fails: ['client.ls_dir("hdfs:/day")', 'client.list_dirs("hdfs:/day")', 'client.download("hdfs:/day", "got")']
  works: |
    [path] = [entry["path"] for entry in client.list_files_info(["hdfs:/day"])]
    client.download(path, "got.txt")
    assert os.path.getsize("got.txt")
static_save:
  fails: ['paddle.static.save(main, "a/model")', 'main.state_dict()']
  works: fleet.save_persistables(executor, "whole"); assert os.listdir("whole/000")
io_save_persistables:
  fails: ['paddle.distributed.io.save_persistables(executor, "b", main)']
  works: fleet.save_persistables(executor, "whole")
inference_arguments:
  fails:
    - fleet.save_inference_model(executor, "c", slots, [hidden])
    - fleet.save_inference_model(executor, "c", ["shopper", "product"], [hidden.name])
  works: fleet.save_inference_model(executor, "c", [feed.name for feed in slots], [hidden])
unused_feeds:
  fails: ['fleet.save_inference_model(executor, "d", ["click", "shopper", "product"], [rows[0]])']
  says: "`click`, `product`"
  works: fleet.save_inference_model(executor, "d", ["shopper"], [rows[0]])
path_object:
  fails: ['fleet.save_persistables(executor, Path("e"))']
  works: fleet.save_persistables(executor, str(Path("e")))
other_format:
  fails: ['fleet.load_inference_model("whole", 0)']
  works: fleet.load_model("whole", 0)
queue_dataset:
  fails: ['paddle.distributed.QueueDataset().load_into_memory()', 'factory("QueueDataset").local_shuffle()']
  works: new().local_shuffle()
dataset_setters:
  fails: ['paddle.distributed.QueueDataset().set_use_var(slots)']
  works: new()
dataset_init:
  fails: ['factory("QueueDataset").init(batch_size=2)']
  works: old()
dataset_class:
  fails: ['factory("InmemoryDataset")']
  works: factory("InMemoryDataset")
no_gpu:
  fails: ['paddle.set_device("gpu")', 'paddle.static.cuda_places()']
  works: paddle.set_device("cpu")
# This one kills the trainer, so the test ends the script with it.
static_save_inference_model:
  fails: []
  works: fleet.save_inference_model(executor, "f", [feed.name for feed in slots], [hidden])
