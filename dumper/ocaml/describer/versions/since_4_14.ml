let desc = Types.get_desc
let id = Types.get_id
let cases row = List.map (fun (name, field) -> (name, Types.row_field_repr field)) (Types.row_fields row)

let type_check environment tree =
  let typed, _, _, _, _ = Typemod.type_toplevel_phrase environment tree in
  typed
