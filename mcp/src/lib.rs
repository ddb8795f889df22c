//! Speaks the Model Context Protocol: lists the [`tools`], and passes their calls on.
//!
//! It is a crate of its own so that the protocol's generic code is compiled without optimisation.

pub mod tools;

use anyhow::{Context, Result, anyhow};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio::sync::oneshot;
use tools::{Call, INSTRUCTIONS};

/// Sends the answer to one call.
pub type Reply = Box<dyn FnOnce(Result<String>) + Send>;
/// Starts to answer a call, and does not block. What it returns is dropped once nobody waits for the answer.
pub type Start = Box<dyn Fn(Call, Reply) -> Box<dyn Send> + Send + Sync>;

/// The server's end of the connection.
pub struct Server {
    tools: Vec<Tool>,
    start: Start,
}

impl Server {
    /// A server whose SQL has that `schema`. It offers to touch running processes only if it `is_live`.
    pub fn new(schema: &str, is_live: bool, start: Start) -> Self {
        Self { tools: tools::all(schema, is_live), start }
    }

    /// Serves on standard input and output, until the client has gone.
    pub fn run(self) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let outcome = runtime.block_on(async {
            let no_client =
                "no client has spoken the Model Context Protocol; have a coding assistant start this command";
            Ok(self.serve(rmcp::transport::stdio()).await.context(no_client)?.waiting().await.map(drop)?)
        });
        // A read of standard input cannot be interrupted.
        runtime.shutdown_background();
        outcome
    }

    async fn answer(&self, request: CallToolRequestParams) -> Result<String> {
        let call = serde_json::json!({request.name: request.arguments.unwrap_or_default()});
        let call = serde_json::from_value(call).context("the arguments do not fit the tool's schema")?;
        let (reply, answer) = oneshot::channel();
        let _waiting = (self.start)(call, Box::new(|text| _ = reply.send(text)));
        answer.await?
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("heapstats", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.clone()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let answer = context.ct.run_until_cancelled(self.answer(request)).await;
        Ok(CallToolResponse::from(match answer.unwrap_or_else(|| Err(anyhow!("the call was cancelled"))) {
            Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(format!("{error:#}"))]),
        }))
    }
}
