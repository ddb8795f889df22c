//! Made by `scripts/python-layouts` from CPython's headers. Each column is one build.

layouts! {
    builds: [(10, false), (11, false), (12, false), (13, false), (14, false), (14, true), (15, false), (15, true)],
    /// The size of an object's header.
    object_size: [16, 16, 16, 16, 16, 32, 16, 32] at [0, 0, 0, 352, 400, 400, 464, 464],
    /// `PyObject.ob_type`.
    object_type: [8, 8, 8, 8, 8, 24, 8, 24] at [0, 0, 0, 360, 408, 408, 472, 472],
    /// `PyTypeObject.tp_name`.
    type_name: [24, 24, 24, 24, 24, 40, 24, 40] at [0, 0, 0, 376, 424, 424, 488, 488],
    /// `PyTypeObject.tp_basicsize`.
    type_basic_size: [32, 32, 32, 32, 32, 48, 32, 48] at [0, 0, 0, 0, 0, 0, 512, 512],
    /// `PyTypeObject.tp_itemsize`.
    type_item_size: [40, 40, 40, 40, 40, 56, 40, 56],
    /// `PyTypeObject.tp_dealloc`.
    type_destructor: [48, 48, 48, 48, 48, 64, 48, 64],
    /// `PyTypeObject.tp_flags`.
    type_flags: [168, 168, 168, 168, 168, 184, 168, 184] at [0, 0, 0, 392, 440, 440, 504, 504],
    /// `PyTypeObject.tp_weaklistoffset`.
    type_weak_list_offset: [208, 208, 208, 208, 208, 224, 208, 224],
    /// `PyTypeObject.tp_members`.
    type_members: [240, 240, 240, 240, 240, 256, 240, 256],
    /// `PyTypeObject.tp_base`.
    type_base: [256, 256, 256, 256, 256, 272, 256, 272],
    /// `PyTypeObject.tp_dict`.
    type_dict: [264, 264, 264, 264, 264, 280, 264, 280],
    /// `PyTypeObject.tp_dictoffset`.
    type_dict_offset: [288, 288, 288, 288, 288, 304, 288, 304] at [0, 0, 0, 0, 0, 0, 520, 520],
    /// `PyHeapTypeObject.ht_qualname`.
    type_qualified_name: [864, 864, 872, 872, 872, 888, 880, 896],
    /// `PyHeapTypeObject.ht_cached_keys`.
    type_shared_keys: [872, 872, 880, 880, 880, 896, 888, 904] at [0, 0, 0, 0, 0, 0, 536, 536],
    /// `PyTupleObject.ob_item`.
    tuple_items: [24, 24, 24, 24, 32, 48, 32, 48] at [0, 0, 0, 408, 456, 456, 552, 552],
    /// `PyListObject.ob_item`.
    list_items: [24, 24, 24, 24, 24, 40, 24, 40] at [0, 0, 0, 432, 480, 480, 576, 576],
    /// `PyListObject.allocated`.
    list_capacity: [32, 32, 32, 32, 32, 48, 32, 48],
    /// `PySetObject.used`.
    set_length: [24, 24, 24, 24, 24, 40, 24, 40] at [0, 0, 0, 0, 504, 504, 600, 600],
    /// `PySetObject.mask`.
    set_mask: [32, 32, 32, 32, 32, 48, 32, 48] at [0, 0, 0, 0, 520, 520, 616, 616],
    /// `PySetObject.table`.
    set_table: [40, 40, 40, 40, 40, 56, 40, 56] at [0, 0, 0, 0, 512, 512, 608, 608],
    /// The size of a dictionary.
    dict_size: [48, 48, 48, 48, 48, 64, 48, 64] at [0, 0, 0, 448, 528, 528, 624, 624],
    /// `PyDictObject.ma_used`.
    dict_length: [16, 16, 16, 16, 16, 32, 16, 32],
    /// `PyDictObject.ma_keys`.
    dict_keys: [32, 32, 32, 32, 32, 48, 32, 48] at [0, 0, 0, 456, 536, 536, 632, 632],
    /// `PyDictObject.ma_values`.
    dict_values: [40, 40, 40, 40, 40, 56, 40, 56] at [0, 0, 0, 464, 544, 544, 640, 640],
    /// `PyDictKeysObject.dk_log2_index_bytes`.
    keys_size: [8, 9, 9, 9, 9, 9, 9, 9],
    /// `PyDictKeysObject.dk_kind`.
    keys_kind: [0, 10, 10, 10, 10, 10, 10, 10],
    /// `PyDictKeysObject.dk_usable`.
    keys_usable: [24, 16, 16, 16, 16, 16, 16, 16],
    /// `PyDictKeysObject.dk_nentries`.
    keys_count: [32, 24, 24, 24, 24, 24, 24, 24],
    /// `PyDictKeysObject.dk_indices`.
    keys_indices: [40, 32, 32, 32, 32, 32, 32, 32],
    /// `PyDictValues.values`.
    values_items: [0, 0, 0, 8, 8, 8, 8, 8],
    /// `PyModuleObject.md_state`.
    module_state: [32, 32, 32, 32, 32, 48, 24, 40],
    /// `PyBytesObject.ob_sval`.
    bytes_data: [32, 32, 32, 32, 32, 48, 32, 48] at [0, 0, 0, 528, 608, 608, 704, 704],
    /// `PyByteArrayObject.ob_bytes`.
    byte_array_data: [32, 32, 32, 32, 32, 48, 32, 48],
    /// `PyByteArrayObject.ob_bytes_object`.
    byte_array_object: [0, 0, 0, 0, 0, 0, 56, 72],
    /// `PyASCIIObject.length`.
    str_length: [16, 16, 16, 16, 16, 32, 16, 32] at [0, 0, 0, 552, 632, 632, 728, 728],
    /// `PyASCIIObject.state`.
    str_state: [32, 32, 32, 32, 32, 48, 32, 48] at [0, 0, 0, 544, 624, 624, 720, 720],
    /// `PyCompactUnicodeObject.utf8`.
    str_utf8: [56, 56, 48, 48, 48, 64, 48, 64],
    /// The header of an ASCII string.
    str_ascii_size: [48, 48, 40, 40, 40, 56, 40, 56] at [0, 0, 0, 560, 640, 640, 736, 736],
    /// The header of any other string.
    str_compact_size: [72, 72, 56, 56, 56, 72, 56, 72],
    /// The bits of a string's state that say if it is interned.
    str_interned_mask: [3, 3, 3, 3, 3, 255, 3, 255],
    /// The bits of a string's state that give a character's size.
    str_width_mask: [28, 28, 28, 28, 28, 1792, 28, 1792],
    /// The bit that says that a string has its characters in it.
    str_compact_mask: [32, 32, 32, 32, 32, 2048, 32, 2048],
    /// The bit that says that a string is ASCII.
    str_ascii_mask: [64, 64, 64, 64, 64, 4096, 64, 4096],
    /// `PyFunctionObject.func_globals`.
    function_globals: [16, 16, 16, 16, 16, 32, 16, 32],
    /// `PyFunctionObject.func_code`.
    function_code: [48, 48, 48, 48, 48, 64, 48, 64],
    /// `PyFunctionObject.func_defaults`.
    function_defaults: [56, 56, 56, 56, 56, 72, 56, 72],
    /// `PyFunctionObject.func_kwdefaults`.
    function_keyword_defaults: [64, 64, 64, 64, 64, 80, 64, 80],
    /// `PyFunctionObject.func_closure`.
    function_closure: [72, 72, 72, 72, 72, 88, 72, 88],
    /// `PyBaseExceptionObject.args`.
    exception_arguments: [24, 24, 24, 24, 24, 40, 24, 40],
    /// `PyBaseExceptionObject.traceback`.
    exception_traceback: [32, 40, 40, 40, 40, 56, 40, 56],
    /// `PyBaseExceptionObject.context`.
    exception_context: [40, 48, 48, 48, 48, 64, 48, 64],
    /// `PyBaseExceptionObject.cause`.
    exception_cause: [48, 56, 56, 56, 56, 72, 56, 72],
    /// `PyTracebackObject.tb_next`.
    traceback_next: [16, 16, 16, 16, 16, 32, 16, 32],
    /// `PyWeakReference.wr_object`.
    weak_target: [16, 16, 16, 16, 16, 32, 16, 32],
    /// `PyWeakReference.wr_prev`.
    weak_previous: [40, 40, 40, 40, 40, 56, 40, 56],
    /// `PyWeakReference.wr_next`.
    weak_next: [48, 48, 48, 48, 48, 64, 48, 64],
    /// `PyCodeObject.co_filename`.
    code_file: [104, 112, 112, 112, 112, 128, 112, 128] at [0, 0, 0, 280, 320, 320, 384, 384],
    /// `PyCodeObject.co_qualname`.
    code_name: [112, 128, 128, 128, 128, 144, 128, 144] at [0, 0, 0, 296, 336, 336, 400, 400],
    /// `PyCodeObject.co_argcount`.
    code_argument_count: [16, 56, 52, 52, 52, 68, 52, 68] at [0, 0, 0, 320, 360, 360, 424, 424],
    /// `PyCodeObject.co_stacksize`.
    code_stack_size: [32, 68, 64, 64, 64, 80, 64, 80],
    /// `PyCodeObject.co_firstlineno`.
    code_line: [40, 72, 68, 68, 68, 84, 68, 84] at [0, 0, 0, 312, 352, 352, 416, 416],
    /// `PyCodeObject.co_linetable`.
    code_lines: [120, 136, 136, 136, 136, 152, 136, 152] at [0, 0, 0, 304, 344, 344, 408, 408],
    /// `PyCodeObject.co_code_adaptive`.
    code_instructions: [0, 184, 192, 200, 208, 232, 208, 232] at [0, 0, 0, 344, 384, 384, 448, 448],
    /// `PyCodeObject.co_tlbc`, without the GIL.
    code_copies: [0, 0, 0, 0, 0, 224, 0, 224],
    /// `PyCodeObject.co_flags`.
    code_flags: [36, 48, 48, 48, 48, 64, 48, 64],
    /// `PyCodeObject.co_consts`.
    code_constants: [56, 24, 24, 24, 24, 40, 24, 40],
    /// `PyCodeObject.co_names`.
    code_names: [64, 32, 32, 32, 32, 48, 32, 48],
    /// `PyCodeObject.co_localsplusnames`.
    code_variables: [72, 96, 96, 96, 96, 112, 96, 112] at [0, 0, 0, 328, 368, 368, 432, 432],
    /// `PyCodeObject.co_cellvars`.
    code_cell_variables: [88, 0, 0, 0, 0, 0, 0, 0],
    /// `PyCodeObject.co_freevars`.
    code_free_variables: [80, 0, 0, 0, 0, 0, 0, 0],
    /// `PyGenObject.gi_iframe`.
    generator_frame: [16, 80, 72, 72, 72, 88, 72, 88] at [0, 0, 0, 0, 680, 680, 808, 808],
    /// `PyGenObject.gi_frame_state`.
    generator_state: [0, 75, 67, 67, 67, 83, 67, 83] at [0, 0, 0, 0, 688, 688, 816, 816],
    /// The state of a generator that runs.
    state_running: [0, 0, 0, 0, 0, 0, 4, 4],
    /// The state of a generator whose frame is gone.
    state_cleared: [0, 4, 4, 4, 4, 4, 5, 5],
    /// `PyFrameObject.f_back`.
    frame_object_caller: [24, 16, 16, 16, 16, 32, 16, 32],
    /// `PyFrameObject.f_frame`.
    frame_object_frame: [0, 24, 24, 24, 24, 40, 24, 40],
    /// `PyFrameObject._f_frame_data`.
    frame_object_end: [80, 48, 48, 64, 72, 88, 72, 88],
    /// `_PyInterpreterFrame.f_executable`.
    frame_code: [32, 32, 0, 0, 0, 0, 0, 0] at [0, 0, 0, 240, 264, 264, 328, 328],
    /// `_PyInterpreterFrame.stackpointer`.
    frame_top: [80, 64, 64, 64, 64, 64, 64, 64],
    /// `_PyInterpreterFrame.instr_ptr`.
    frame_instruction: [96, 56, 56, 56, 56, 56, 56, 56] at [0, 0, 0, 248, 272, 272, 336, 336],
    /// `_PyInterpreterFrame.f_funcobj`.
    frame_function: [0, 0, 16, 16, 16, 16, 16, 16],
    /// `_PyInterpreterFrame.frame_obj`.
    frame_object: [0, 40, 48, 48, 48, 48, 48, 48],
    /// `_PyInterpreterFrame.owner`.
    frame_owner: [0, 69, 70, 70, 74, 78, 74, 78] at [0, 0, 0, 264, 288, 288, 352, 352],
    /// `_PyInterpreterFrame.previous`.
    frame_caller: [24, 48, 8, 8, 8, 8, 8, 8] at [0, 0, 0, 232, 256, 256, 320, 320],
    /// `_PyInterpreterFrame.f_globals`.
    frame_globals: [48, 8, 24, 24, 24, 24, 24, 24],
    /// `_PyInterpreterFrame.f_locals`.
    frame_locals: [56, 24, 40, 40, 40, 40, 40, 40],
    /// `_PyInterpreterFrame.localsplus`.
    frame_variables: [352, 72, 72, 72, 80, 80, 80, 80] at [0, 0, 0, 256, 280, 280, 344, 344],
    /// `_PyRuntimeState.interpreters.head`.
    runtime_interpreters: [32, 40, 40, 632, 808, 808, 936, 936] at [0, 0, 0, 40, 40, 40, 40, 40],
    /// `PyInterpreterState.next`.
    interpreter_next: [0, 0, 0, 7264, 7272, 7272, 7264, 7264] at [0, 0, 0, 64, 64, 64, 64, 64],
    /// `PyInterpreterState.threads.head`.
    interpreter_threads: [8, 16, 72, 7344, 7344, 7344, 7336, 7336] at [0, 0, 0, 72, 72, 72, 72, 72],
    /// `PyInterpreterState.atexit.callbacks`.
    interpreter_exit_callbacks: [3488, 3536, 3944, 10712, 10792, 10840, 10768, 10792],
    /// `PyInterpreterState.atexit.ncallbacks`.
    interpreter_exit_count: [3496, 3544, 3952, 10720, 0, 0, 0, 0],
    /// `PyInterpreterState.codecs.search_path`.
    interpreter_codecs: [912, 936, 1248, 7960, 8000, 8032, 7952, 7960],
    /// `PyInterpreterState.before_forkers`.
    interpreter_fork_hooks: [3424, 3480, 3872, 10632, 10696, 10736, 10672, 10688],
    /// The size of a thread's state.
    thread_size: [280, 360, 288, 312, 832, 832, 888, 888] at [0, 0, 0, 152, 176, 176, 176, 176],
    /// `PyThreadState.next`.
    thread_next: [8, 8, 8, 8, 8, 8, 8, 8] at [0, 0, 0, 168, 192, 192, 192, 192],
    /// `PyThreadState.interp`.
    thread_interpreter: [16, 16, 16, 16, 16, 16, 16, 16] at [0, 0, 0, 176, 200, 200, 200, 200],
    /// `PyThreadState.thread_id`.
    thread_id: [176, 152, 136, 152, 152, 152, 176, 176] at [0, 0, 0, 192, 216, 216, 240, 240],
    /// `PyThreadState.current_frame`.
    thread_frame: [24, 56, 56, 72, 72, 72, 72, 72] at [0, 0, 0, 184, 208, 208, 208, 208],
    /// `_PyCFrame.current_frame`.
    c_frame_frame: [0, 8, 0, 0, 0, 0, 0, 0],
    /// `PyThreadState.datastack_chunk`.
    thread_chunk: [0, 296, 232, 232, 232, 232, 256, 256] at [0, 0, 0, 208, 232, 232, 256, 256],
}
