let desc expression = (Btype.repr expression).desc
let id expression = (Btype.repr expression).id
let cases row = List.map (fun (name, field) -> (name, Btype.row_field_repr field)) (Btype.row_repr row).row_fields

let type_check environment tree =
  let typed, _, _, _ = Typemod.type_toplevel_phrase environment tree in
  typed
