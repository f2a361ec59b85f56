"""Ferrule inside a process that forks, closes its descriptors or is short of them or of threads."""

import pytest
from child_process import run_in_child
from onnx_text import parse


def test_models_keep_their_own_code_when_a_daemon_closes_every_descriptor():
    run_in_child("""
    models = []
    for factor in range(2, 6):
        models.append(ferrule.load(program(f"mul(x, f32({factor}))"), cache=False))
        os.closerange(3, 1024)
    assert [result(model)[0] for model in models] == [2, 3, 4, 5]
    own = [os.open(os.devnull, os.O_RDONLY) for _ in range(8)]
    models.clear()
    for number in own:
        os.fstat(number)
    """)


@pytest.mark.parametrize("map_weights", [False, True])
def test_a_model_holds_no_descriptor(tmp_path, map_weights):
    code = f"""
    import resource
    os.chdir(sys.argv[1])
    open("model.txt", "wb").write(program("neg(x)"))
    ferrule.load("model.txt").save("model.frl")
    resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
    models = [ferrule.load(path, map_weights={map_weights}) for path in ["model.frl", "model.txt"] * 40]
    assert all(result(model) == [-1, 2] for model in models)
    """
    run_in_child(code, tmp_path)


@pytest.mark.without_sanitizers("a sanitizer starts threads of its own")
def test_one_thread_is_enough_to_compile_and_run():
    run_in_child("""
    import resource
    ferrule.load(program("abs(x)"), cache=False, threads=1)
    if os.getuid() == 0:
        os.setuid(60000)  # Root has no limit.
    resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))
    for threads in 1, 4:
        assert result(ferrule.load(program("neg(x)"), cache=False, threads=threads)) == [-1, 2]
    """)


# A child that hangs is ended by the alarm, and so fails.
IN_A_CHILD = """
    import signal
    def in_a_child(check):
        child = os.fork()
        if child == 0:
            signal.alarm(60)
            os._exit(0 if check() else 1)
        assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.without_sanitizers("a sanitizer's allocator does not survive a fork")
def test_a_child_can_compile_whatever_other_threads_were_loading():
    code = """
    is_done = threading.Event()
    def load_for_ever():
        while not is_done.is_set():
            ferrule.load(program("exp(x)"), cache=False, threads=2).close()
    loaders = [threading.Thread(target=load_for_ever, daemon=True) for _ in range(2)]
    for loader in loaders:
        loader.start()
    for _ in range(25):
        in_a_child(lambda: result(ferrule.load(program("neg(x)"), cache=False)) == [-1, 2])
    is_done.set()
    for loader in loaders:
        loader.join()
    """
    run_in_child(IN_A_CHILD + code)


def test_a_child_can_compile_a_variant_while_its_parent_is_compiling_one(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(parse("g (float[2] x, int64[1] axes) => (float y) { y = Unsqueeze(x, axes) }").SerializeToString())
    code = """
    arrived, go = threading.Event(), threading.Event()
    def pause(program, fetch, target):
        if threading.current_thread() is not threading.main_thread():
            arrived.set()
            go.wait()
        return program
    ferrule.register_pass("pause", pause, before="decompose")
    model = ferrule.load(sys.argv[1])
    def shape_for(axis):
        return model.run({"x": [1, 2], "axes": [axis]})["y"].shape
    compiling = threading.Thread(target=shape_for, args=[0], daemon=True)
    compiling.start()
    arrived.wait()
    in_a_child(lambda: (shape_for(1), shape_for(0)) == ((2, 1), (1, 2)))
    go.set()
    compiling.join()
    """
    run_in_child(IN_A_CHILD + code, path)


def test_a_fork_does_not_wait_for_a_plugin_that_is_loading_and_the_child_runs_it_afresh(tmp_path):
    path = tmp_path / "plugin.py"
    path.write_text("import __main__\n__main__.start_plugin()\n")
    code = """
    arrived, go, starts = threading.Event(), threading.Event(), []
    def start_plugin():
        starts.append(os.getpid())
        if threading.current_thread() is not threading.main_thread():
            arrived.set()
            go.wait()
    def load():
        return ferrule.load(program("neg(x)"), plugins=[sys.argv[1]])
    loading = threading.Thread(target=load, daemon=True)
    loading.start()
    arrived.wait()
    in_a_child(lambda: result(load()) == [-1, 2] and os.getpid() in starts)
    go.set()
    loading.join()
    """
    run_in_child(IN_A_CHILD + code, path)


def test_a_child_is_not_charged_for_its_parents_runs(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(parse("g (float[n] x) => (float[n] y) { t = Neg(x) y = local.Pause(t) }").SerializeToString())
    code = """
    arrived, go = threading.Event(), threading.Event()
    def pause(x):
        if threading.current_thread() is not threading.main_thread():
            arrived.set()
            go.wait()
        return x
    def convert(builder, inputs, attributes, output_count):
        return builder.add("library_call", inputs[0], function="test.pause", results=[("float32", inputs[0].shape)])
    ferrule.register_func("test.pause", pause)
    ferrule.register_op("local::Pause", convert)
    model, feed = ferrule.load(sys.argv[1], memory_limit=10 << 20), {"x": np.ones(1 << 20, np.float32)}
    running = threading.Thread(target=model.run, args=[feed], daemon=True)
    running.start()
    arrived.wait()
    in_a_child(lambda: (model.run(feed)["y"] == -1).all())
    go.set()
    running.join()
    """
    run_in_child(IN_A_CHILD + code, path)
