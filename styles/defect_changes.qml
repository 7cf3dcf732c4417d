<!DOCTYPE qgis>
<!-- From `roadseg compare`. A repaired defect is drawn where it was. -->
<qgis version="3.22.0" styleCategories="LayerConfiguration|Symbology|Labeling|Fields|Forms" readOnly="1">
  <renderer-v2 type="RuleRenderer">
    <rules key="root">
      <rule key="r0" symbol="0" label="New" filter="change = 'new'"/>
      <rule key="r1" symbol="1" label="Grown" filter="change = 'grown'"/>
      <rule key="r2" symbol="2" label="Repaired" filter="change = 'repaired'"/>
    </rules>
    <symbols>
      <symbol name="0" type="fill">
        <layer class="SimpleFill"><Option type="Map">
          <Option name="color" type="QString" value="213,60,0,120"/>
          <Option name="style" type="QString" value="solid"/>
          <Option name="outline_color" type="QString" value="213,60,0,255"/>
          <Option name="outline_width" type="QString" value="0.5"/>
        </Option></layer>
      </symbol>
      <symbol name="1" type="fill">
        <layer class="SimpleFill"><Option type="Map">
          <Option name="color" type="QString" value="240,228,66,200"/>
          <Option name="style" type="QString" value="b_diagonal"/>
          <Option name="outline_color" type="QString" value="240,228,66,255"/>
          <Option name="outline_width" type="QString" value="0.5"/>
        </Option></layer>
      </symbol>
      <symbol name="2" type="fill">
        <layer class="SimpleFill"><Option type="Map">
          <Option name="color" type="QString" value="86,180,233,50"/>
          <Option name="style" type="QString" value="no"/>
          <Option name="outline_color" type="QString" value="86,180,233,255"/>
          <Option name="outline_width" type="QString" value="0.5"/>
        </Option></layer>
      </symbol>
    </symbols>
  </renderer-v2>
  <previewExpression>change || ' ' || replace(kind, '_', ' ')</previewExpression>
</qgis>
